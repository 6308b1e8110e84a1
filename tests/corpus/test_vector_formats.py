import gzip
import json
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest

from nobias_utils.core.errors import NobiasError
from nobias_utils.corpus import vector_formats
from nobias_utils.corpus.vector_formats import read_vector_file

FIXTURES = Path(__file__).parents[1] / "fixtures" / "vectors"
GENSIM_VECTORS = json.loads((FIXTURES / "expected.json").read_bytes())
FASTTEXT_MODEL = (FIXTURES / "fasttext-3-6.bin").read_bytes()


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(vector_formats, "BATCH_ROWS", 5)
    monkeypatch.setattr(vector_formats, "BUCKET_BATCH_BYTES", 160)
    monkeypatch.setattr(vector_formats, "MAX_LINE_BYTES", 100)


@pytest.mark.parametrize("max_size", [100, 7])
@pytest.mark.parametrize("is_gzipped", [False, True])
@pytest.mark.parametrize("name", GENSIM_VECTORS)
def test_vectors_equal_those_that_gensim_reads(tmp_path, monkeypatch, name, is_gzipped, max_size):
    monkeypatch.setattr(vector_formats, "MAX_VOCABULARY_SIZE", max_size)
    path = FIXTURES / name
    if is_gzipped:
        (path := tmp_path / f"{name}.gz").write_bytes(gzip.compress((FIXTURES / name).read_bytes()))
    actual, expected = read_vector_file(path), GENSIM_VECTORS[name]
    assert actual.words == list(expected)[:max_size]
    np.testing.assert_allclose(actual.matrix, list(expected.values())[:max_size], atol=2e-6)


def test_token_with_spaces_is_skipped():
    vectors = read_vector_file(FIXTURES / "spaced-token.txt")
    assert vectors.words == ["gay", "lesbian", "straight", "house"]
    assert vectors.matrix[3] == pytest.approx(np.array([0, 0.2, 0.9]) / np.hypot(0.2, 0.9))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("trailing-space.vec", b"2 2\na 3 4 \nb 0 2 \n"),
        ("windows.txt", b"\xef\xbb\xbf2 2\r\na 3 4\r\n\r\nb 0 2\r\n"),
        ("spaced-first.txt", b"at x@y 1 1\na 3 4\nb 0 2"),
        ("duplicates.txt", b"A 3 4\na 1 0\nb nan 1\nb 0 2e0\n"),
        ("text.bin", b"2 2\na 3.0 4.0\nb 0.0 2.0\n"),
        (
            "newlines.bin",
            b"2 2\na %b\nb %b\n" % (struct.pack("<2f", 3, 4), struct.pack("<2f", 0, 2)),
        ),
    ],
)
def test_format_variants_give_equal_vectors(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    vectors = read_vector_file(tmp_path / name)
    assert vectors.words == ["a", "b"]
    np.testing.assert_allclose(vectors.matrix, [[0.6, 0.8], [0, 1]], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.vec", b"", "it is empty"),
        ("a.vec", b"just some words\n", "as word vectors"),
        ("a.txt", b"one\nword\n", "vector 1 has 0 values"),
        ("a.kv", pickle.dumps({}), "pickle"),
        ("a.kv.gz", gzip.compress(pickle.dumps({}), mtime=0), "pickle"),
        ("a.vec", b"3 2\na 1 2\nb 3 4\n", "ends after 2 vectors"),
        ("a.vec", b"2 2\na 1 2\nb 3\n", "vector 2 has 1 values; expected 2"),
        ("a.txt", b"a 1 2\nb 1 2\nc 0.5 1 2\n", "vector 3 has 3 values; expected 2"),
        ("a.vec", b"2 2\na 1 2\nb 3 4 5\n", "vector 2 has 3 values; expected 2"),
        ("a.vec", (FIXTURES / "word2vec.bin").read_bytes(), r"named \.bin"),
        ("a.bin", (FIXTURES / "word2vec.bin").read_bytes()[:-9], "fewer entries"),
        ("a.bin", b"1 99999999999999\na \0\0\0\0", "as word vectors"),
        ("a.bin", FASTTEXT_MODEL[:50], "truncated"),
        ("a.bin", FASTTEXT_MODEL[:900], "truncated"),
        ("a.ftz", FASTTEXT_MODEL[:84] + struct.pack("<q", 5) + FASTTEXT_MODEL[92:], "quantised"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_invalid_file_raises_error(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(NobiasError, match=expected):
        read_vector_file(tmp_path / name)
