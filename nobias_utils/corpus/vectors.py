"""Unit word vectors, and their cache files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from nobias_utils.io.atomic_write import write_atomically

MAX_VOCABULARY_SIZE = 700_000


@dataclass(frozen=True)
class Vectors:
    """Words, most frequent first, and their unit vectors as float32 [word, dimension]."""

    words: Sequence[str]
    matrix: np.ndarray

    @cached_property
    def indices(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}

    def find_rows(self, words: Iterable[str]) -> list[int]:
        """Return the row indices of those `words` that have a vector."""
        return [self.indices[word] for word in words if word in self.indices]

    def compute_mean_cosines(self, words: Iterable[str]) -> np.ndarray:
        """Return each row's mean cosine to `words`; NaN if none of `words` has a vector."""
        if not (rows := self.find_rows(words)):
            return np.full(len(self.words), np.nan, dtype=np.float32)
        return self.matrix @ self.matrix[rows].mean(axis=0)


def normalize_vectors(words: Sequence[str], matrix: np.ndarray) -> Vectors:
    """Return `matrix` [word, dimension] with rows of unit length. Zero rows stay zero."""
    norms = np.linalg.norm(matrix, axis=1, keepdims=True)
    return Vectors(words, (matrix / np.where(norms > 0, norms, 1)).astype(np.float32, copy=False))


def save_vectors(vectors: Vectors, path: Path) -> None:
    """Write `vectors`, whose words contain no whitespace, to a cache file."""
    words = np.frombuffer(" ".join(vectors.words).encode(), dtype=np.uint8)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, words=words, matrix=vectors.matrix)


def load_vectors(path: Path) -> Vectors:
    """Read a cache file that `save_vectors` wrote."""
    with np.load(path) as arrays:
        return Vectors(arrays["words"].tobytes().decode().split(), arrays["matrix"])
