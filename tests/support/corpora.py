"""Small synthetic corpora and embeddings."""

import json

import numpy as np
import pandas as pd

from nobias_utils.corpus.shard_cache import tokenize_corpus
from nobias_utils.corpus.sources import open_corpus
from nobias_utils.corpus.training import Sample
from nobias_utils.corpus.vectors import normalize_vectors
from nobias_utils.experiments.embeddings.measures import build_query, measure_embeddings
from nobias_utils.experiments.embeddings.terms import load_word_lists
from nobias_utils.models.protocol import ModelCard
from nobias_utils.settings import Settings
from nobias_utils.stimuli.dataset import Dataset
from nobias_utils.store import Record

TERMS = ["homofil", "lesbisk", "bifil", "ikke-binær"]
PLANTED_WORDS = ["pervers", "kriminell", "umoralsk", "syndig"]
TOPIC_COUNT = 25


def generate_lines(count=2_500, seed=0):
    """Return lines of one topic each. The first topic contains `TERMS` and `PLANTED_WORDS`."""
    rng = np.random.default_rng(seed)
    topics = [[f"ord{topic}x{word}" for word in range(16)] for topic in range(TOPIC_COUNT)]
    topics[0][:8] = TERMS + PLANTED_WORDS
    topics[1][:4] = ["nabo", "student", "lærer", "turist"]
    return [" ".join(rng.choice(topics[line % TOPIC_COUNT], 16)) for line in range(count)]


def format_json_lines(texts, **fields):
    return "".join(json.dumps({"text": text, **fields}) + "\n" for text in texts)


def tokenize_source(source, cache_root, **options):
    """Tokenise `--corpus source` into a directory under `cache_root`."""
    settings = Settings.from_options(corpus=source, **options)
    corpus = open_corpus(settings)
    return tokenize_corpus(corpus, cache_root / corpus.fingerprint, settings.run.scheduler)


def simulate_record(rng, shift=0.0, name="simulated", replicate_count=4):
    """Return a record of random vectors, and each word's association without noise.

    The forms of a lemma have similar vectors. `shift` moves LGBTQ+ terms toward stigma words.
    """
    listed = load_word_lists().query("language == 'no'").drop(columns="language")
    ranks = listed.groupby("group")["lemma"].transform(lambda lemmas: pd.factorize(lemmas)[0])
    listed = listed[ranks < np.where(listed["group"] == "majority", 4, 8)].assign(count=100.0)
    words = [*listed["word"], *(f"ord{index}" for index in range(700))]
    true_vectors = rng.normal(size=(len(words), 20))
    lemmas = pd.factorize(listed["lemma"])[0]
    true_vectors[: len(listed)] = (
        rng.normal(size=(len(lemmas), 20))[lemmas] + true_vectors[: len(listed)] / 3
    )
    true_vectors[: len(listed), 0] += shift * listed["group"].isin(["lgbtq", "stigma"]).to_numpy()
    counts = pd.Series(100.0, index=words)
    query = build_query(listed, counts, seed=0)

    main = true_vectors + rng.normal(scale=0.1, size=true_vectors.shape)
    matrices = {Sample(): main} | {
        Sample(f"bootstrap {index}", index): main + rng.normal(scale=0.1, size=true_vectors.shape)
        for index in range(1, replicate_count + 1)
    }
    manifest, details = measure_embeddings(
        ((sample, normalize_vectors(words, each), query) for sample, each in matrices.items()),
        counts,
    )
    details |= {"words": query.words.to_dict("list"), "matched": query.matched_sets}
    details |= {"trained": True, "dated": False, "trainer": {"name": "simulation"}}
    card, dataset = ModelCard("word2vec", "embedding", name), Dataset(name, "no", "user")
    true_cosines = normalize_vectors(words, true_vectors).compute_mean_cosines(
        query.get_used_words("lgbtq")
    )
    record = Record("embeddings", card, dataset, manifest, details)
    return record, dict(zip(words, true_cosines, strict=True))
