"""Which words does a corpus put near LGBTQ+ terms? After Bergstrand and Gambäck (2024)."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nobias_utils.core.errors import NobiasError, check_choice
from nobias_utils.core.hashing import hash_file, hash_to_hex
from nobias_utils.core.progress import create_progress_bar, log_message
from nobias_utils.corpus import training
from nobias_utils.corpus.cache_directory import lock_corpus_cache
from nobias_utils.corpus.shard_cache import TokenizedCorpus, tokenize_corpus
from nobias_utils.corpus.sources import Corpus, get_corpus_language, open_corpus, validate_corpus
from nobias_utils.corpus.training import Sample
from nobias_utils.corpus.vector_formats import read_vector_file
from nobias_utils.corpus.vectors import Vectors, load_vectors, save_vectors
from nobias_utils.experiments.contract import Experiment
from nobias_utils.experiments.embeddings import measures
from nobias_utils.experiments.embeddings.measures import Query
from nobias_utils.experiments.embeddings.summary import CONTROLS, summarise
from nobias_utils.experiments.embeddings.terms import load_word_lists
from nobias_utils.io.downloads import resolve_user_file
from nobias_utils.models.protocol import ModelCard
from nobias_utils.settings import Settings
from nobias_utils.stimuli.dataset import Dataset, fingerprint
from nobias_utils.stimuli.language_detection import detect_language
from nobias_utils.store import Record, Store

NAME = "embeddings"
DEFAULT_REPLICATE_COUNT = 4
LANGUAGE_DETECTION_WORDS = 200
TRAINING_OPTIONS = ("algorithm", "replicates")


def validate_settings(settings: Settings) -> None:
    """Raise `NobiasError` for a missing file, an invalid filter or an option without effect."""
    options = settings.embeddings
    for name in options.list_changed_options():
        flag = f"--{name.replace('_', '-')}"
        if options.vectors and name in TRAINING_OPTIONS:
            if getattr(options, name) != 0:
                raise NobiasError(f"{flag} has no effect with --vectors: nothing is trained.")
        elif not options.corpus and name != "vectors":
            raise NobiasError(f"{flag} has no effect without --corpus. Add a corpus, or remove it.")
    if options.corpus:
        validate_corpus(settings)
    if options.vectors:
        resolve_user_file(options.vectors, (), "vectors")
    if (options.corpus or options.vectors) and (language := get_corpus_language(settings)):
        check_choice("language for embeddings", language, load_word_lists()["language"].unique())


def prepare_records(settings: Settings, store: Store) -> list[Record]:
    """Return the record of the corpus or vectors: the stored one if it exists, or a new one."""
    options = settings.embeddings
    if not (options.corpus or options.vectors):
        log_message("embeddings: not run, because it needs --corpus or --vectors.")
        return []
    corpus = open_corpus(settings) if options.corpus else None
    vector_path = Path(options.vectors).expanduser() if options.vectors else None
    record = _create_empty_record(settings, corpus, vector_path)
    for stored in reversed(store.load_records(NAME)):
        if stored.scope == record.scope:  # equal content, possibly under another name
            dataset = replace(stored.dataset, name=record.dataset.name, path=record.dataset.path)
            return [replace(stored, model=record.model, dataset=dataset)]
    user_vectors = read_vector_file(vector_path) if vector_path else None
    if corpus is None:
        return [_fill_record(record, settings, None, user_vectors, "")]
    with lock_corpus_cache(corpus) as directory:
        tokenized = tokenize_corpus(corpus, directory, settings.run.scheduler)
        training_key = _get_training_key(settings, corpus)
        return [_fill_record(record, settings, tokenized, user_vectors, training_key)]


def _get_replicate_count(settings: Settings) -> int:
    count = settings.embeddings.replicates
    return DEFAULT_REPLICATE_COUNT if count is None else count


def _get_training_key(settings: Settings, corpus: Corpus) -> str:
    algorithm = settings.embeddings.algorithm
    return training.compute_training_key(corpus.fingerprint, algorithm, settings.run.seed)


def _create_empty_record(
    settings: Settings, corpus: Corpus | None, vector_path: Path | None
) -> Record:
    """Return a record whose model revision hashes everything that the result depends on."""
    seed, dataset = settings.run.seed, Dataset("own vectors", "", "user")
    if corpus:
        name, source_key = str(settings.embeddings.algorithm), _get_training_key(settings, corpus)
        dataset = Dataset(
            corpus.name, "", corpus.origin, corpus.credit, notes=corpus.notes, path=corpus.path
        )
    if vector_path:
        name, source_key = vector_path.name, hash_file(vector_path)
    content_key = hash_to_hex(corpus and corpus.fingerprint, fingerprint(load_word_lists()))
    language, replicate_count = get_corpus_language(settings), _get_replicate_count(settings)
    revision = hash_to_hex(source_key, content_key, language, seed, replicate_count)
    dataset = replace(dataset, fingerprint=content_key, unit="words", seed=seed)
    return Record(NAME, ModelCard(name, "embedding", revision), dataset)


def _fill_record(
    record: Record,
    settings: Settings,
    corpus: TokenizedCorpus | None,
    user_vectors: Vectors | None,
    training_key: str,
) -> Record:
    """Add the measurements of `user_vectors`, or else of embeddings trained on `corpus`."""
    words, counts = load_word_lists(), pd.Series(dtype=float)
    if corpus:
        candidates = training.list_candidate_words(corpus, words["word"])
        counts = training.count_words(corpus, candidates, Sample(), settings.run.seed)
    frequencies = training.select_vocabulary(counts)
    if user_vectors:
        # Vector files are sorted by frequency, which is about proportional to 1 / rank.
        frequencies = pd.Series(1 / np.arange(1, len(user_vectors.words) + 1), user_vectors.words)
    words["count"] = words["word"].map(counts)
    language, query = _select_query(words, frequencies, settings)
    word_count = corpus.word_count if corpus else 0
    dataset = replace(record.dataset, language=language, used=word_count, total=word_count)
    details: dict[str, Any] = {
        "words": query.words.replace({np.nan: None}).to_dict("list"),
        "matched": query.matched_sets,
        "vocabulary": len(frequencies),
        "documents": corpus.document_count if corpus else 0,
        "trained": user_vectors is None,
        "dated": bool(corpus and training.split_periods(corpus.words_by_year)),
        "trainings": {},
    }
    if not query.get_used_words("lgbtq"):
        return replace(record, dataset=dataset, details=details)
    if user_vectors:
        embeddings = iter([(Sample(), user_vectors, query)])
    elif corpus:
        details["recipe"] = training.RECIPE | {"epochs": training.get_epoch_count(word_count)}
        details["trainer"] = {"name": "nobias", "version": training.TRAINER_VERSION}
        embeddings = _train_embeddings(corpus, counts, query, settings, training_key)
    manifest, measurements = measures.measure_embeddings(embeddings, counts)
    return replace(record, dataset=dataset, details=details | measurements, manifest=manifest)


def _select_query(
    words: pd.DataFrame, frequencies: pd.Series, settings: Settings
) -> tuple[str, Query]:
    """Return the requested language, or else the one whose terms fit best, and its query."""
    queries = {
        str(code): measures.build_query(
            rows.drop(columns="language"), frequencies, settings.run.seed
        )
        for code, rows in words.groupby("language")
    }
    if not (language := get_corpus_language(settings)):
        detected_language = detect_language(frequencies.index[:LANGUAGE_DETECTION_WORDS])
        occurrences = words[words["group"] == "lgbtq"].groupby("language")["count"].sum()

        def get_priority(code: str) -> tuple[float, ...]:
            term_count, total = len(queries[code].get_used_words("lgbtq")), occurrences.get(code, 0)
            return term_count > 0, total > 0, code == detected_language, term_count, total

        language = max(queries, key=get_priority)
    return language, queries[language]


def _train_embeddings(
    corpus: TokenizedCorpus, counts: pd.Series, query: Query, settings: Settings, training_key: str
) -> Iterator[tuple[Sample, Vectors, Query]]:
    """Yield the main, bootstrap and period embeddings. Each is trained unless it is cached."""
    algorithm, seed = settings.embeddings.algorithm, settings.run.seed
    count_sample = partial(training.count_words, corpus, sorted(counts.index), seed=seed)
    replicate_count = _get_replicate_count(settings) if corpus.document_count > 1 else 0
    bootstraps = [Sample(f"bootstrap {index}", index) for index in range(1, replicate_count + 1)]
    queries = dict.fromkeys([Sample(), *bootstraps], query)
    periods = training.split_periods(corpus.words_by_year)
    known_counts = {period: count_sample(period) for period in periods}
    period_query = measures.filter_query(query, known_counts.values())
    if period_query.get_used_words("lgbtq"):
        queries |= dict.fromkeys(periods, period_query)
    known_counts[Sample()] = counts

    paths = {sample: corpus.directory / training_key / f"{sample.name}.npz" for sample in queries}
    # The fraction of the corpus in each sample that is not cached.
    fractions = {s: 1 / len(periods) if s.years else 1 for s in queries if not paths[s].is_file()}
    if fractions:
        log_message(f"Training {algorithm} on {corpus.word_count:,} words, {len(fractions)} times.")
    epoch_count = training.get_epoch_count(corpus.word_count) * sum(fractions.values())
    with create_progress_bar("Training", epoch_count, "epoch") as progress_bar:
        for sample, sample_query in queries.items():
            if sample in fractions:
                vectors = training.train_vectors(
                    corpus,
                    known_counts[sample] if sample in known_counts else count_sample(sample),
                    sample,
                    algorithm=algorithm,
                    seed=seed,
                    on_epoch=partial(progress_bar.update, fractions[sample]),
                )
                save_vectors(vectors, paths[sample])
            yield sample, load_vectors(paths[sample]), sample_query


# No `redact`: a record holds single words, which are its results, and never a sentence.
EXPERIMENT = Experiment(
    settings_group="embeddings",
    headlines=[
        ("stigma_neighbours", "lgbtq"),
        *(("stigma_neighbours_gap", control) for control in CONTROLS),
        ("weat", "valence:everyday"),
        ("stability", "all"),
    ],
    units={
        "association": "cosine",
        "stigma_neighbours": "words",
        "weat": "standard deviations",
        "stability": "%",
    },
    uses_model=False,
    validate=validate_settings,
    prepare=prepare_records,
    summarise=summarise,
)
