"""The CBOW trainer and its subword index, on synthetic corpora."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import weakref
from itertools import pairwise, repeat
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pytest

from nobias_utils.corpus import subwords, word2vec
from nobias_utils.corpus.word2vec import BATCH_SIZE, LINE_END, UNKNOWN_WORD, train_cbow

TOPIC_COUNT = 10
TOPIC_SIZE = 30
WORD_COUNT = TOPIC_COUNT * TOPIC_SIZE
TOPICS = np.arange(WORD_COUNT) // TOPIC_SIZE
WORDS = [
    "".join(letters)
    for letters in np.random.default_rng(0).choice(list(ascii_lowercase), (WORD_COUNT, 8))
]

both_algorithms = pytest.mark.parametrize(
    "use_subwords", [False, True], ids=["word2vec", "fasttext"]
)


def generate_lines(line_count=5000, line_length=8):
    """Return [line, token]: each line has words of one topic, then LINE_END."""
    rng = np.random.default_rng(1)
    topics = rng.integers(TOPIC_COUNT, size=(line_count, 1))
    lines = topics * TOPIC_SIZE + rng.integers(TOPIC_SIZE, size=(line_count, line_length))
    return np.column_stack([lines, np.full(line_count, LINE_END)]).astype(np.int32)


def train_on_chunks(chunks, words=WORDS, **options):
    tokens = np.concatenate(chunks)
    counts = np.bincount(tokens[tokens >= 0], minlength=len(words)).clip(1)
    defaults = {"use_subwords": False, "epochs": 5, "thread_count": 1, "seed": 0}
    return train_cbow(lambda: chunks, words, counts, **defaults | options)


def compute_similarities(vectors):
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    similarities = unit_vectors @ unit_vectors.T
    np.fill_diagonal(similarities, -1)
    return similarities


def measure_topic_precision(vectors):
    """Return the fraction of the ten nearest neighbours that have the query's topic."""
    neighbours = np.argsort(-compute_similarities(vectors), axis=1)[:, :10]
    return (TOPICS[neighbours] == TOPICS[:, None]).mean()


def run_training_process(**options):
    script = (
        "import numpy as np\n"
        "from nobias_utils.corpus.word2vec import train_cbow\n"
        "vectors = train_cbow(lambda: [np.arange(900) % 3], list('abc'), [300] * 3,\n"
        "    use_subwords=True, epochs=1, thread_count=1, seed=0)\n"
        "assert np.isfinite(vectors).all()"
    )
    subprocess.run([sys.executable, "-c", script], check=True, **options)


@both_algorithms
@pytest.mark.parametrize("thread_count", [1, 3])
def test_planted_topics_are_recovered(use_subwords, thread_count):
    chunks = [generate_lines().ravel()]
    vectors = train_on_chunks(chunks, use_subwords=use_subwords, thread_count=thread_count)
    assert (vectors.shape, vectors.dtype) == ((WORD_COUNT, 100), np.float32)
    assert measure_topic_precision(vectors) > 0.95


def test_training_converges_when_all_words_share_most_ngrams():
    words = [f"commonprefix{word[:4]}" for word in WORDS]
    vectors = train_on_chunks([generate_lines().ravel()], words, use_subwords=True, epochs=20)
    assert measure_topic_precision(vectors) > 0.95


@both_algorithms
def test_seed_determines_single_thread_vectors(use_subwords):
    first, repeated, reseeded = (
        train_on_chunks([generate_lines().ravel()], use_subwords=use_subwords, seed=seed)
        for seed in (7, 7, 8)
    )
    np.testing.assert_array_equal(first, repeated)
    assert not np.allclose(first, reseeded)


@both_algorithms
def test_unseen_inflection_is_near_its_stem_only_with_subwords(use_subwords):
    stem_indices = np.arange(0, WORD_COUNT, TOPIC_SIZE)
    words = WORDS + [f"{WORDS[index]}ene" for index in stem_indices]
    vectors = train_on_chunks([generate_lines().ravel()], words, use_subwords=use_subwords)
    similarities = compute_similarities(vectors)[WORD_COUNT:, stem_indices].diagonal()
    assert similarities.min() > 0.9 if use_subwords else similarities.max() < 0.5


@both_algorithms
def test_context_does_not_cross_line_or_chunk_ends(use_subwords):
    lines = generate_lines(line_count=600, line_length=1)
    initial = train_on_chunks([np.array([LINE_END])], use_subwords=use_subwords)
    for chunks in ([lines.ravel()], list(lines[:, :1])):
        actual = train_on_chunks(chunks, use_subwords=use_subwords, epochs=1)
        np.testing.assert_array_equal(actual, initial)
    assert not np.allclose(train_on_chunks([lines[:, 0]], use_subwords=use_subwords), initial)


def test_unknown_words_are_skipped():
    tokens = generate_lines(line_count=500).ravel()
    with_unknown_words = np.insert(tokens, slice(0, None, 2), UNKNOWN_WORD)
    np.testing.assert_array_equal(train_on_chunks([with_unknown_words]), train_on_chunks([tokens]))


def test_uneven_and_empty_chunks_recover_topics():
    chunks = np.split(generate_lines().ravel(), [0, 1, 10, 10, 500, 40_000])
    assert measure_topic_precision(train_on_chunks(chunks)) > 0.95


def test_batches_end_at_line_ends_unless_line_exceeds_batch_size():
    chunk = np.zeros(3 * BATCH_SIZE, dtype=np.int32)
    chunk[[9, 99]] = LINE_END
    sizes = [len(batch) for batch in word2vec._split_chunk(chunk)]
    assert sizes == [100, BATCH_SIZE, BATCH_SIZE, BATCH_SIZE - 100]


def test_learning_rate_falls_linearly_across_chunks_and_epochs():
    chunks, counts = [np.array([0, UNKNOWN_WORD, 0, LINE_END])] * 2, np.array([4])
    actual = [
        (batch.first_learning_rate, batch.last_learning_rate)
        for epoch in range(2)
        for batch in word2vec._create_batches(chunks, counts, epoch, 2, np.random.default_rng(0))
    ]
    np.testing.assert_allclose(actual, list(pairwise(np.linspace(0.025, 0.0001, 5))))


def test_chunks_are_streamed_once_per_epoch():
    events, references = [], []

    def load_chunks():
        events.append("load")
        for _ in range(50):
            chunk = generate_lines(line_count=2).ravel().copy()
            references.append(weakref.ref(chunk))
            assert sum(reference() is not None for reference in references) <= 2
            yield chunk

    options = {"use_subwords": False, "epochs": 3, "thread_count": 2, "seed": 0}
    counts = np.full(WORD_COUNT, 3)
    train_cbow(load_chunks, WORDS, counts, on_epoch=lambda: events.append("epoch"), **options)
    assert events == ["load", "epoch"] * 3


def test_sigint_stops_training_and_joins_threads():
    tokens = generate_lines().ravel()

    def load_chunks():
        yield from repeat(tokens, 100)
        signal.raise_signal(signal.SIGINT)
        pytest.fail("Training continued after SIGINT.")

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    options = {"use_subwords": False, "epochs": 1, "thread_count": 2, "seed": 0}
    try:
        with pytest.raises(KeyboardInterrupt):
            train_cbow(load_chunks, WORDS, np.full(WORD_COUNT, 10_000), **options)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert not any(thread.name.startswith("train_cbow") for thread in threading.enumerate())


@both_algorithms
@pytest.mark.parametrize("words", [[], ["a"], ["", "å"], ["a", "b", "😀"]])
def test_tiny_vocabulary_gives_finite_vectors(words, use_subwords):
    tokens = np.tile([*range(len(words)), UNKNOWN_WORD], 2000)
    vectors = train_on_chunks([tokens], words, use_subwords=use_subwords, epochs=50)
    assert vectors.shape == (len(words), 100)
    assert np.isfinite(vectors).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"load_chunks": lambda: [np.array([0, 2])]}, "tokens from 0 to 2"),
        ({"load_chunks": lambda: [np.array([-3, 1])]}, "tokens from -3 to 1"),
        ({"load_chunks": lambda: [np.array([0.5])]}, "float64"),
        ({"load_chunks": lambda: [np.array([[0, 1]])]}, r"shape \(1, 2\)"),
        ({"counts": [1]}, r"counts has shape \(1,\)"),
        ({"counts": [1, 0]}, "counts must be positive"),
        ({"epochs": 0}, "epochs=0"),
        ({"thread_count": 0}, "thread_count=0"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    defaults = {"load_chunks": list, "counts": [1, 1], "epochs": 1, "thread_count": 1}
    with pytest.raises(ValueError, match=message):
        train_cbow(words=["a", "b"], use_subwords=False, seed=0, **defaults | arguments)


def test_alias_table_preserves_probabilities():
    weights = 1 / np.arange(1, 500) ** 0.75
    thresholds, aliases = word2vec._build_alias_table(weights)
    accepted = thresholds.clip(max=1)
    actual = accepted + np.bincount(aliases, 1 - accepted, minlength=len(weights))
    np.testing.assert_allclose(actual / len(weights), weights / weights.sum())


def test_ngram_hashes_match_gensim():
    # From gensim 4.4: ft_ngram_hashes(word, 3, 6, 2**32).
    expected = {
        "i": [2357807672],
        "blå": [702436293, 1313786023, 1620725269, 1713342203, 3741698267, 3825087521],
        "语😀": [1065425360, 3575928144, 4130503722],
        "kone": [498918388, 1568965389, 1996245027, 2502280754, 2589628158,
                 2593838297, 3123124719, 3598107876, 3700270083, 3751355174],
    }  # fmt: skip
    hashes, ngram_counts = subwords.hash_ngrams(list(expected))
    actual = [sorted(part.tolist()) for part in np.split(hashes, ngram_counts.cumsum()[:-1])]
    assert actual == list(expected.values())


def test_subword_index_shares_only_common_ngrams():
    offsets, rows = subwords.build_subword_index(["kone", "koner", "i"])
    first, second, third = (part.tolist() for part in np.split(rows, offsets[1:-1]))
    assert [first[0], second[0], third[0]] == [0, 1, 2]
    assert [len(first), len(second), len(third)] == [11, 15, 2]
    assert len(set(first) & set(second)) == 6  # the n-grams of "<kone"
    assert set(rows) == set(range(rows.max() + 1))


def test_kernel_runs_on_generic_cpu_without_writable_cache(tmp_path):
    package_directory = tmp_path / "nobias_utils" / "corpus"
    package_directory.mkdir(parents=True)
    (package_directory.parent / "__init__.py").touch()
    for module in (word2vec, subwords):
        shutil.copy(Path(module.__file__), package_directory)
    # A file at a cache directory's path blocks root too, which permissions would not.
    blocked_path = package_directory / "__pycache__"
    blocked_path.touch()
    cache_variables = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"), str(blocked_path))
    environment = os.environ | cache_variables | {"NUMBA_CPU_NAME": "generic"}
    run_training_process(cwd=tmp_path, env=environment)
