"""Training word vectors on a tokenised corpus, or on a bootstrap sample or a period of it."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nobias_utils.core.hashing import hash_to_hex
from nobias_utils.corpus.documents import NO_YEAR
from nobias_utils.corpus.shard_cache import BLOCK_FORMAT, TokenizedCorpus, load_block
from nobias_utils.corpus.token_encoding import LINE_BREAK, LINE_BREAK_ID, concatenate_ranges
from nobias_utils.corpus.vectors import MAX_VOCABULARY_SIZE, Vectors, normalize_vectors

# Increment it when a change alters the distribution of the vectors. Version 1 includes gensim's
# CBOW, whose vectors differ from ours about as much as they do between its seeds.
TRAINER_VERSION = 1
MIN_WORD_COUNT = 10
# The keys are stored names, and their order is hashed. "sg": 0 means CBOW.
RECIPE = {"vector_size": 100, "window": 5, "min_count": MIN_WORD_COUNT, "negative": 5, "sg": 0}
MIN_EPOCHS, MAX_EPOCHS = 5, 50
TARGET_TRAINING_WORDS = 2_000_000  # a small corpus gets more epochs to reach it
MIN_PARALLEL_WORDS = 5_000_000  # a smaller corpus gets one thread, which is deterministic
MAX_THREAD_COUNT = 16
MAX_COUNTED_WORDS = 10_000_000
PERIOD_COUNT = 3
MAIN = "main"


class Sample(NamedTuple):
    """The documents that one embedding is trained on. The default is the whole corpus."""

    name: str = MAIN
    replicate: int = 0  # a positive index selects a bootstrap sample
    years: tuple[int, int] | None = None

    @property
    def kind(self) -> str:
        return "bootstrap" if self.replicate else "period" if self.years else MAIN


def compute_training_key(corpus_fingerprint: str, algorithm: str, seed: int) -> str:
    """Return the stored hash of everything that determines a corpus's vectors."""
    recipe = RECIPE, (MIN_EPOCHS, MAX_EPOCHS), TARGET_TRAINING_WORDS, BLOCK_FORMAT
    version = () if TRAINER_VERSION == 1 else (TRAINER_VERSION,)
    return hash_to_hex(corpus_fingerprint, algorithm, seed, recipe, *version)


def split_periods(words_by_year: Counter[int]) -> list[Sample]:
    """Return two or three ranges of years with similar word counts, or none."""
    counts = pd.Series(words_by_year).drop(NO_YEAR, errors="ignore").sort_index()
    period_indices = ((counts.cumsum() - counts / 2) * PERIOD_COUNT // counts.sum()).to_numpy()
    periods = [
        Sample(str(first) if first == last else f"{first}–{last}", years=(first, last))
        for _, period in counts.groupby(period_indices)
        for first, last in [period.index[[0, -1]].tolist()]
    ]
    return periods if len(periods) > 1 else []


def get_epoch_count(word_count: int) -> int:
    """Return the number of epochs for a corpus of `word_count` words."""
    return min(max(math.ceil(TARGET_TRAINING_WORDS / word_count), MIN_EPOCHS), MAX_EPOCHS)


def get_thread_count(word_count: int) -> int:
    """Return the number of training threads for a corpus of `word_count` words."""
    is_parallel = word_count >= MIN_PARALLEL_WORDS
    return min(os.process_cpu_count() or 1, MAX_THREAD_COUNT) if is_parallel else 1


def list_candidate_words(corpus: TokenizedCorpus, required: Iterable[str] = ()) -> list[str]:
    """Return the words that occur at least `MIN_WORD_COUNT` times, and the `required` ones."""
    tables: list[pa.Table] = []

    def merge_counts(min_count: int) -> pa.Table:
        totals = pa.concat_tables(tables).group_by("word").aggregate([("count", "sum")])
        return totals.rename_columns({"count_sum": "count"}).filter(pc.field("count") >= min_count)

    for block in map(load_block, corpus.block_paths):
        counts = np.bincount(block.tokens, minlength=len(block.words))
        tables.append(pa.table({"word": block.words, "count": counts}))
        if sum(map(len, tables)) > 1.2 * MAX_COUNTED_WORDS:
            tables, min_count = [merge_counts(1)], 1
            while len(tables[0]) > MAX_COUNTED_WORDS:  # OCR errors make the vocabulary unbounded
                min_count += 1
                tables = [tables[0].filter(pc.field("count") >= min_count)]
    return sorted({*merge_counts(MIN_WORD_COUNT)["word"].to_pylist(), *required} - {LINE_BREAK})


def count_words(corpus: TokenizedCorpus, words: list[str], sample: Sample, seed: int) -> pd.Series:
    """Return the occurrences of each of `words` in `sample`, most frequent first."""
    counts = np.zeros(len(words), dtype=np.int64)
    for tokens, word_indices in sample_blocks(corpus, words, sample, seed):
        is_known = word_indices >= 0
        counts[word_indices[is_known]] += np.bincount(tokens, minlength=len(is_known))[is_known]
    return pd.Series(counts, index=words).sort_values(ascending=False, kind="stable")


def select_vocabulary(counts: pd.Series) -> pd.Series:
    """Return the part of `count_words` that gets vectors."""
    return counts[counts >= MIN_WORD_COUNT].head(MAX_VOCABULARY_SIZE)


def train_vectors(
    corpus: TokenizedCorpus,
    counts: pd.Series,
    sample: Sample,
    *,
    algorithm: str,
    seed: int,
    on_epoch: Callable[[], object] = lambda: None,
) -> Vectors:
    """Train "word2vec" or "fasttext" on `sample`. `counts` is `count_words` for the same `seed`."""
    from nobias_utils.corpus.word2vec import LINE_END, train_cbow  # numba is slow to import

    counts = select_vocabulary(counts)
    words = counts.index.tolist()
    # The sample is converted to vocabulary indices once, so that an epoch only reads a file.
    with TemporaryFile(dir=corpus.directory) as file:
        for tokens, word_indices in sample_blocks(corpus, words, sample, seed):
            word_indices[LINE_BREAK_ID] = LINE_END
            np.save(file, word_indices.take(tokens))

        def load_chunks() -> Iterator[np.ndarray]:
            file.seek(0)
            return (np.load(file) for _ in corpus.block_paths)

        matrix = train_cbow(
            load_chunks,
            words,
            counts.to_numpy(),
            use_subwords=algorithm == "fasttext",
            epochs=get_epoch_count(corpus.word_count),
            thread_count=get_thread_count(corpus.word_count),
            seed=seed + sample.replicate,
            on_epoch=on_epoch,
        )
    return normalize_vectors(words, matrix)


def sample_blocks(
    corpus: TokenizedCorpus, words: list[str], sample: Sample, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each block in a seeded order, the sampled tokens and a look-up array.

    The array maps the block's word ids to indices into `words`, or to -1 (`UNKNOWN_WORD`).
    """
    indices = {word: index for index, word in enumerate(words)}
    rng = np.random.default_rng([seed, sample.replicate])
    block_weights = np.divide(corpus.block_document_counts, corpus.document_count)
    draw_counts = rng.multinomial(corpus.document_count, block_weights)
    for index in rng.permutation(len(corpus.block_paths)):
        block = load_block(corpus.block_paths[index])
        size = len(block.lengths)
        rows = rng.choice(size, draw_counts[index]) if sample.replicate else rng.permutation(size)
        if sample.years:
            years = block.years[rows]
            rows = rows[(years >= sample.years[0]) & (years <= sample.years[1])]
        starts = np.cumsum(block.lengths) - block.lengths
        tokens = block.tokens.take(concatenate_ranges(starts[rows], block.lengths[rows]))
        yield tokens, np.fromiter(map(indices.get, block.words, repeat(-1)), np.int32)
