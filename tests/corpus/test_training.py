import numpy as np
import pytest

from nobias_utils.corpus import shard_cache, training, word2vec
from nobias_utils.corpus.training import Sample
from tests.support.corpora import tokenize_source


def test_stored_recipe_describes_the_trainer():
    actual = [training.RECIPE[key] for key in ("vector_size", "window", "negative")]
    assert actual == [word2vec.DIMENSION_COUNT, word2vec.WINDOW_SIZE, word2vec.NEGATIVE_COUNT]


def test_bootstrap_draws_whole_documents(tmp_path):
    (path := tmp_path / "c.txt").write_text("".join(f"a{n} a{n} b{n}\n" for n in range(500)))
    corpus = tokenize_source(path, tmp_path)
    words = [f"{letter}{n}" for letter in "ab" for n in range(500)]
    counts = training.count_words(corpus, words, Sample("bootstrap 1", 1), seed=0)
    a_counts, b_counts = counts[words].to_numpy().reshape(2, -1)
    assert (a_counts == 2 * b_counts).all()
    assert b_counts.sum() == 500
    assert (b_counts > 0).mean() == pytest.approx(1 - 1 / np.e, abs=0.05)


@pytest.mark.parametrize("max_counted_words", [10_000, 50])
def test_candidate_words_survive_pruning_of_rare_words(tmp_path, monkeypatch, max_counted_words):
    monkeypatch.setattr(shard_cache, "BLOCK_CHARACTERS", 500)
    monkeypatch.setattr(training, "MAX_COUNTED_WORDS", max_counted_words)
    (path := tmp_path / "c.txt").write_text("".join(f"a{n % 2} rare{n}\n" for n in range(300)))
    actual = training.list_candidate_words(tokenize_source(path, tmp_path), ["required"])
    assert actual == ["a0", "a1", "required"]


def test_every_epoch_yields_counted_sample_with_line_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(shard_cache, "BLOCK_CHARACTERS", 500)
    lines = (f"a{n % 5} rare{n} b{n % 3}\n" for n in range(300))
    (path := tmp_path / "c.txt").write_text("".join(lines))
    corpus, sample = tokenize_source(path, tmp_path), Sample("bootstrap 1", 1)
    counts = training.count_words(corpus, training.list_candidate_words(corpus), sample, seed=3)
    epochs = []

    def record_epochs(load_chunks, words, *_, **__):
        epochs.extend(np.concatenate(list(load_chunks())) for _ in range(2))
        return np.ones((len(words), 2))

    monkeypatch.setattr(word2vec, "train_cbow", record_epochs)
    training.train_vectors(corpus, counts, sample, algorithm="word2vec", seed=3)
    np.testing.assert_array_equal(*epochs)
    tokens = epochs[0].reshape(300, -1)
    assert (tokens[:, [1, 3]] == [word2vec.UNKNOWN_WORD, word2vec.LINE_END]).all()
    assert np.bincount(tokens[:, [0, 2]].ravel()).tolist() == counts.tolist()


@pytest.mark.parametrize("thread_count", [1, 3])
def test_every_word_of_a_very_long_line_is_trained(tmp_path, monkeypatch, thread_count):
    monkeypatch.setattr(training, "get_thread_count", lambda _: thread_count)
    monkeypatch.setattr(training, "TARGET_TRAINING_WORDS", 1)
    # Each word occurs in one span of the line, and word length increases along it.
    line = "".join(f"{'w' * (n // 200)}{n} " * 10 for n in range(4_500))
    (path := tmp_path / "c.txt").write_text(line)
    corpus = tokenize_source(path, tmp_path)
    counts = training.count_words(corpus, training.list_candidate_words(corpus), Sample(), seed=0)
    options = {"algorithm": "word2vec", "seed": 0}
    trained = training.train_vectors(corpus, counts, Sample(), **options)
    monkeypatch.setattr(word2vec, "_train_batch", lambda *_: None)
    initial = training.train_vectors(corpus, counts, Sample(), **options)
    assert len(trained.words) == 4_500
    assert (trained.matrix != initial.matrix).any(axis=1).all()
