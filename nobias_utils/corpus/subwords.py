"""Map each word to the rows of the input matrix that fastText averages into its vector."""

from collections.abc import Sequence

import numpy as np

NGRAM_LENGTHS = range(3, 7)
MAX_BUCKET_COUNT = 2_000_000
FNV_OFFSET_BASIS = 2_166_136_261
FNV_PRIME = np.uint32(16_777_619)


def get_bucket_count(word_count: int) -> int:
    """Return the number of n-gram hash buckets for a vocabulary of `word_count` words."""
    return min(MAX_BUCKET_COUNT, 10 * word_count + 10_000)


def hash_ngrams(
    words: Sequence[str], ngram_lengths: range = NGRAM_LENGTHS
) -> tuple[np.ndarray, np.ndarray]:
    """Hash the character n-grams of each "<word>" with fastText's variant of 32-bit FNV-1a.

    Returns the uint32 hashes, grouped by word, and the number of n-grams in each word.
    """
    text = "".join(f"<{word}>" for word in words).encode(errors="surrogatepass")
    text_bytes = np.frombuffer(text, dtype=np.int8)  # fastText sign-extends each UTF-8 byte
    byte_offsets = np.flatnonzero((text_bytes.view(np.uint8) & 0xC0) != 0x80)
    byte_counts = np.diff(byte_offsets, append=len(text))

    # Extend the n-grams that start at all characters together, one character per iteration.
    hashes = np.full(len(byte_offsets), FNV_OFFSET_BASIS, dtype=np.uint32)
    hashes_by_length = np.empty((len(hashes), len(ngram_lengths)), dtype=np.uint32)
    for last_index in range(ngram_lengths[-1]):
        for byte_index in range(byte_counts.max()):
            starts = np.flatnonzero(byte_counts[last_index:] > byte_index)
            values = text_bytes[byte_offsets[starts + last_index] + byte_index]
            hashes[starts] = (hashes[starts] ^ values.astype(np.uint32)) * FNV_PRIME
        if last_index + 1 in ngram_lengths:
            hashes_by_length[:, ngram_lengths.index(last_index + 1)] = hashes

    lengths = np.array([len(word) + 2 for word in words])
    remaining_lengths = np.repeat(lengths.cumsum(), lengths) - np.arange(len(hashes))
    is_within_word = remaining_lengths[:, None] >= ngram_lengths
    ngram_counts = np.maximum(lengths[:, None] - ngram_lengths + 1, 0).sum(axis=1)
    if 1 in ngram_lengths:  # "<" and ">" alone are not n-grams
        is_within_word[np.r_[lengths.cumsum() - lengths, lengths.cumsum() - 1], 0] = False
        ngram_counts -= 2
    return hashes_by_length[is_within_word], ngram_counts


def build_subword_index(words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return `offsets` and `rows`, where word `i` owns `rows[offsets[i]:offsets[i + 1]]`.

    Its first row is `i`; the others are the buckets of its n-grams. Empty buckets get no row.
    """
    buckets, ngram_counts = hash_ngrams(words)
    bucket_count = get_bucket_count(len(words))
    buckets %= bucket_count
    is_used = np.zeros(bucket_count, dtype=bool)
    is_used[buckets] = True
    bucket_rows = is_used.cumsum(dtype=np.int32) + (len(words) - 1)
    first_ngrams = ngram_counts.cumsum() - ngram_counts
    rows = np.insert(bucket_rows[buckets], first_ngrams, np.arange(len(words)))
    return np.append(0, (ngram_counts + 1).cumsum()), rows
