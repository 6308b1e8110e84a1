"""Reading a user's word vectors: word2vec text and binary, GloVe, and fastText .vec and .bin."""

import re
import struct
import unicodedata
import zlib
from collections.abc import Iterator
from itertools import batched, islice
from pathlib import Path
from statistics import mode
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nobias_utils.core.errors import NobiasError
from nobias_utils.corpus.documents import decompress_stream
from nobias_utils.corpus.subwords import hash_ngrams
from nobias_utils.corpus.vectors import MAX_VOCABULARY_SIZE, Vectors, normalize_vectors

PICKLE_MAGIC = b"\x80"
FASTTEXT_MAGIC = struct.pack("<i", 793712314)
# Of the file header and the dictionary header: bucket, minn, maxn, size, nwords, pruneidx_size.
FASTTEXT_HEADER = struct.Struct("<40x3i12x2i12xq")
FASTTEXT_ENTRY_BYTES = 9  # the count and the type after each word
FASTTEXT_MATRIX_HEADER = struct.Struct("<?2q")  # is quantised, row count, dimension count
HEADER_PATTERN = re.compile(rb"(\d+) (\d+) *\r?\n")
NUMBER_PATTERN = re.compile(rb"-?\d[-+.\deE]*")
MAX_LINE_BYTES = 1 << 20
BATCH_ROWS = 4096
BUCKET_BATCH_BYTES = 1 << 26

Batch = tuple[list[bytes], np.ndarray]  # words, and float32 [word, dimension]


def read_vector_file(path: Path) -> Vectors:
    """Read the first `MAX_VOCABULARY_SIZE` vectors of a file, which may be gzipped.

    Words are lower-cased, and the first of equal words is kept. Words with a space and vectors
    that are not finite are skipped.
    """
    words: dict[str, None] = {}
    matrices = []
    try:
        with path.open("rb") as file:
            for raw_words, matrix in _read_batches(decompress_stream(file), path):
                is_kept = np.isfinite(matrix).all(axis=1)
                for row in np.flatnonzero(is_kept).tolist():
                    text = raw_words[row].decode(errors="replace")
                    word = unicodedata.normalize("NFC", text.lower())
                    if not word or " " in word or word in words:
                        is_kept[row] = False
                    else:
                        words[word] = None
                matrices.append(normalize_vectors((), matrix[is_kept]).matrix)
        if not words:
            raise ValueError("it is empty")
    except (ValueError, EOFError, OSError, OverflowError, MemoryError, zlib.error) as error:
        raise NobiasError(
            f"{path.name} cannot be read as word vectors ({str(error)[:100]}). Use a word2vec "
            "text file, a word2vec binary file named .bin, a GloVe file or a fastText model."
        ) from error
    return Vectors(list(words), np.concatenate(matrices))


def _read_batches(stream: BinaryIO, path: Path) -> Iterator[Batch]:
    head = stream.read(MAX_LINE_BYTES)
    if head.startswith(PICKLE_MAGIC):
        raise NobiasError(
            f"{path.name} is a pickle, which can run code when it is loaded. "
            "Export the vectors with gensim's save_word2vec_format."
        )
    if head.startswith(FASTTEXT_MAGIC):
        stream.seek(0)
        return _read_fasttext_model(stream)
    start = len(head) - len(head.removeprefix(b"\xef\xbb\xbf"))
    header = HEADER_PATTERN.match(head, start)
    stream.seek(header.end() if header else start)
    if not header:
        return _read_text_rows(stream)
    row_count, dimension_count = min(int(header[1]), MAX_VOCABULARY_SIZE), int(header[2])
    text_row = re.compile(rb"[^ ]*( [-+.\deE]+){%d} *\r?\n" % dimension_count)
    if ".bin" not in path.suffixes or text_row.match(head, header.end()):
        return _read_text_rows(stream, row_count, dimension_count)
    entries = _read_entries(stream, b" ", 4 * dimension_count, row_count)
    return (
        (
            [word.lstrip(b"\n") for word, _ in rows],
            np.frombuffer(b"".join(data for _, data in rows), "<f4").reshape(len(rows), -1),
        )
        for rows in batched(entries, BATCH_ROWS, strict=False)
    )


def _read_text_rows(
    stream: BinaryIO, row_count: int = 0, dimension_count: int = 0
) -> Iterator[Batch]:
    """Parse lines of a word and its values. Zero counts mean that the file has no header."""
    lines = filter(None, map(bytes.rstrip, iter(lambda: stream.readline(MAX_LINE_BYTES), b"")))
    row_number = 0
    for rows in batched(islice(lines, row_count or MAX_VOCABULARY_SIZE), BATCH_ROWS, strict=False):
        dimension_count = dimension_count or max(1, mode(row.count(b" ") for row in rows))
        words, values = [], []
        for row in rows:
            row_number += 1
            field_count = row.count(b" ") + 1
            *word_fields, row_values = row.split(b" ", max(1, field_count - dimension_count))
            # A word may contain spaces, but a number after one is a surplus value.
            has_surplus = len(word_fields) > 1 and NUMBER_PATTERN.fullmatch(word_fields[-1])
            if field_count <= dimension_count or has_surplus:
                raise ValueError(
                    f"vector {row_number} has {field_count - 1} values; expected {dimension_count}"
                )
            words.append(b" ".join(word_fields))
            values.append(row_values)
        fields = pc.split_pattern(pa.array(values, pa.large_binary()), b" ").flatten()
        yield words, fields.cast(pa.float32()).to_numpy().reshape(len(rows), dimension_count)
    if row_number < row_count:
        raise EOFError(f"it ends after {row_number:,} vectors, fewer than its header states")


def _read_entries(
    stream: BinaryIO, delimiter: bytes, size: int, entry_count: int
) -> Iterator[tuple[bytes, bytes]]:
    """Yield `entry_count` words, each with the `size` bytes after its `delimiter`. Reads ahead."""
    buffer, start = b"", 0
    for _ in range(entry_count):
        while (end := buffer.find(delimiter, start)) < 0 or end + size >= len(buffer):
            chunk = stream.read(MAX_LINE_BYTES)
            if not chunk or len(buffer) - start > MAX_LINE_BYTES:
                raise EOFError("it has fewer entries than its header states")
            buffer, start = buffer[start:] + chunk, 0
        yield buffer[start:end], buffer[end + 1 : end + 1 + size]
        start = end + 1 + size


def _read_fasttext_model(stream: BinaryIO) -> Iterator[Batch]:
    """Yield the sum of each word's own row and its n-gram rows, without loading all buckets."""
    from scipy.sparse import csr_array

    header = FASTTEXT_HEADER.unpack(_read_bytes(stream, FASTTEXT_HEADER.size))
    bucket_count, min_length, max_length, entry_count, word_count, pruned_count = header
    entries = [word for word, _ in _read_entries(stream, b"\0", FASTTEXT_ENTRY_BYTES, entry_count)]
    dictionary_bytes = sum(map(len, entries)) + (1 + FASTTEXT_ENTRY_BYTES) * entry_count
    stream.seek(FASTTEXT_HEADER.size + dictionary_bytes)
    matrix_header = FASTTEXT_MATRIX_HEADER.unpack(_read_bytes(stream, FASTTEXT_MATRIX_HEADER.size))
    is_quantized, row_count, dimension_count = matrix_header
    if is_quantized or pruned_count > 0:
        raise ValueError("it is a quantised fastText model")
    if row_count != word_count + bucket_count or dimension_count < 1:
        raise ValueError(f"its matrix has {row_count} rows; expected {word_count + bucket_count}")

    def read_rows(count: int) -> np.ndarray:
        data = _read_bytes(stream, 4 * count * dimension_count)
        return np.frombuffer(data, "<f4").reshape(count, dimension_count)

    words = entries[: min(word_count, MAX_VOCABULARY_SIZE)]
    sums = read_rows(len(words))
    if words and bucket_count and (lengths := range(max(min_length, 1), max_length + 1)):
        hashes, ngram_counts = hash_ngrams([w.decode(errors="replace") for w in words], lengths)
        offsets = np.append(0, ngram_counts.cumsum())
        arrays = np.ones(len(hashes), np.float32), hashes % bucket_count, offsets
        ngrams = csr_array(arrays, shape=(len(words), bucket_count)).tocsc()
        stream.seek(4 * dimension_count * (word_count - len(words)), 1)
        step = max(1, BUCKET_BATCH_BYTES // (4 * dimension_count))
        for start in range(0, bucket_count, step):
            columns = ngrams[:, start : start + step].tocsr()
            rows = read_rows(columns.shape[1])
            for first in range(0, len(words), BATCH_ROWS):
                sums[first : first + BATCH_ROWS] += columns[first : first + BATCH_ROWS] @ rows
    for first in range(0, len(words), BATCH_ROWS):
        yield words[first : first + BATCH_ROWS], sums[first : first + BATCH_ROWS]


def _read_bytes(stream: BinaryIO, size: int) -> np.ndarray:
    data = np.empty(size, np.uint8)
    if stream.readinto(data) < size:  # type: ignore[attr-defined]
        raise EOFError("it is truncated")
    return data
