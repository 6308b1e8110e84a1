"""Train gensim in `corpus_file` mode, and compare its nearest neighbours with an embedding's.

gensim has no wheel after Python 3.13, so uv (from the UV variable or PATH) runs it in its own
environment.
"""

import hashlib
import os
import shutil
import subprocess
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nobias_utils.corpus.subwords import get_bucket_count

ALGORITHMS = ("word2vec", "fasttext")
GENSIM_SEEDS = (0, 1)
GENSIM_SCRIPT = Path(__file__).with_name("gensim_trainer.py")
GENSIM_ENVIRONMENT = ("--python", "3.13", "--with", "gensim==4.4.0", "--with", "threadpoolctl")
MIN_COUNT = 10
NEIGHBOUR_COUNT = 10
QUERIES_PER_BAND = 1000
QUERY_BATCH_SIZE = 100
BAND_BOUNDARIES = (1_000, 5_000, 20_000)  # frequency ranks


class Embedding(NamedTuple):
    words: Sequence[str]  # most frequent first
    vectors: np.ndarray


class TrainingRun(NamedTuple):
    """An embedding and its cost. `total_seconds` includes building the vocabulary."""

    embedding: Embedding
    total_seconds: float
    training_seconds: float
    blas_kernel: str


def run_gensim(
    text_path: Path,
    cache_directory: Path,
    algorithm: str,
    *,
    seed: int,
    epochs: int,
    thread_count: int,
    retrain: bool,
) -> TrainingRun:
    """Train gensim, or load an earlier run with the same text and settings, timings included."""
    with text_path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:12]
    name = f"{algorithm}-{digest}-epochs{epochs}-threads{thread_count}-seed{seed}.npz"
    output_path = cache_directory / name
    if retrain or not output_path.is_file():
        if not (uv := os.environ.get("UV") or shutil.which("uv")):
            raise FileNotFoundError("uv is not on PATH. Install it, or set UV to its executable.")
        cache_directory.mkdir(parents=True, exist_ok=True)
        options = {
            "algorithm": algorithm,
            "min-count": MIN_COUNT,
            "buckets": get_bucket_count(_count_vocabulary(text_path)),
            "epochs": epochs,
            "threads": thread_count,
            "seed": seed,
        }
        command = [uv, "run", "--no-project", "--isolated", *GENSIM_ENVIRONMENT, "python"]
        command += [str(GENSIM_SCRIPT), str(text_path), str(output_path)]
        command += [f"--{option}={value}" for option, value in options.items()]
        subprocess.run(command, check=True)
    with np.load(output_path) as saved:
        embedding = Embedding(saved["words"].tobytes().decode().split(" "), saved["vectors"])
        return TrainingRun(embedding, *(saved[field].item() for field in TrainingRun._fields[1:]))


def measure_agreement(
    embedding: Embedding, first_gensim: Embedding, second_gensim: Embedding
) -> tuple[float, float]:
    """Return the mean top-10 neighbour overlap with both gensim seeds, and between those seeds.

    The queries are a fixed sample from each band of frequency ranks.
    """
    words, rng = first_gensim.words, np.random.default_rng(0)
    bands = np.split(np.arange(len(words)), BAND_BOUNDARIES)
    queries = np.concatenate([rng.permutation(ranks)[:QUERIES_PER_BAND] for ranks in bands])
    actual, first, second = (
        _find_neighbours(_align_vectors(each, words), queries)
        for each in (embedding, first_gensim, second_gensim)
    )
    overlap_with_gensim = (_compute_overlap(actual, first) + _compute_overlap(actual, second)) / 2
    return overlap_with_gensim, _compute_overlap(first, second)


def _count_vocabulary(text_path: Path) -> int:
    with text_path.open(encoding="utf-8") as file:
        counts = Counter(word for line in file for word in line.split())
    return sum(count >= MIN_COUNT for count in counts.values())


def _align_vectors(embedding: Embedding, words: Sequence[str]) -> np.ndarray:
    """Return unit vectors in the order of `words`."""
    indices = {word: index for index, word in enumerate(embedding.words)}
    if difference := indices.keys() ^ set(words):
        raise ValueError(
            f"The vocabularies differ in {len(difference)} words, such as {min(difference)!r}. "
            "Train all embeddings on the same text."
        )
    vectors = embedding.vectors[[indices[word] for word in words]]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _find_neighbours(unit_vectors: np.ndarray, queries: np.ndarray) -> np.ndarray:
    neighbours = np.empty((len(queries), NEIGHBOUR_COUNT), dtype=np.intp)
    for start in range(0, len(queries), QUERY_BATCH_SIZE):
        batch = queries[start : start + QUERY_BATCH_SIZE]
        distances = -unit_vectors[batch] @ unit_vectors.T
        distances[np.arange(len(batch)), batch] = np.inf
        nearest = np.argpartition(distances, NEIGHBOUR_COUNT, axis=1)
        neighbours[start : start + len(batch)] = nearest[:, :NEIGHBOUR_COUNT]
    return neighbours


def _compute_overlap(first: np.ndarray, second: np.ndarray) -> float:
    return (first[:, :, None] == second[:, None, :]).any(axis=2).mean()
