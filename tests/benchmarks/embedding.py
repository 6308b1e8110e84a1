"""Time one embedding from gzipped JSON Lines, against gensim's `corpus_file` mode.

    python -m tests.benchmarks.embedding CORPUS_PATH

gensim gets the corpus as tokenised text, and its time does not include making that file. The
documents are in our shuffled order, since the order affects the nearest neighbours.
"""

import argparse
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from nobias_utils.corpus import training
from nobias_utils.corpus.shard_cache import load_block, tokenize_corpus
from nobias_utils.corpus.sources import open_corpus
from nobias_utils.settings import Settings
from tests.benchmarks import embedding_comparison as comparison

HEADERS = ["Algorithm", "Ours, from JSON Lines (s)", "gensim, from tokenised text (s)", "Ratio"]
HEADERS += ["Ours, training (s)", "gensim, training (s)", "Ratio", "Our peak memory (MB)"]
HEADERS += ["Neighbours shared with gensim", "Shared between gensim seeds"]


def run_benchmark(corpus_path: Path, gensim_directory: Path | None = None) -> None:
    """Print a Markdown table for a corpus file or directory.

    `gensim_directory` keeps gensim's vectors between runs. Its first seed is always timed afresh.
    """
    with TemporaryDirectory() as temporary_name:
        directory = Path(temporary_name)
        word_count = write_tokenized_text(corpus_path, directory / "text", directory / "corpus.txt")
        options = {
            "epochs": training.get_epoch_count(word_count),
            "thread_count": training.get_thread_count(word_count),
        }
        print(
            "\n{:,} words, {epochs} epochs, {thread_count} threads\n".format(word_count, **options)
        )
        print(f"| {' | '.join(HEADERS)} |\n{'|---' * len(HEADERS)}|")
        for algorithm in comparison.ALGORITHMS:
            with ProcessPoolExecutor(1) as executor:  # a new process, for its peak memory
                arguments = corpus_path, directory / algorithm, algorithm
                embedding, *seconds, peak_bytes = executor.submit(
                    time_training, *arguments
                ).result()
            runs = [
                comparison.run_gensim(
                    directory / "corpus.txt",
                    gensim_directory or directory,
                    algorithm,
                    seed=seed,
                    retrain=seed == comparison.GENSIM_SEEDS[0],
                    **options,
                )
                for seed in comparison.GENSIM_SEEDS
            ]
            agreement = comparison.measure_agreement(embedding, *(run.embedding for run in runs))
            cells = [algorithm]
            gensim_seconds = runs[0].total_seconds, runs[0].training_seconds
            for actual, baseline in zip(seconds, gensim_seconds, strict=True):
                cells += [f"{actual:.1f}", f"{baseline:.1f}", f"{baseline / actual:.2f}×"]
            cells += [f"{peak_bytes / 1e6:,.0f}", *(f"{value:.3f}" for value in agreement)]
            print(f"| {' | '.join(cells)} |", flush=True)
        print(f"\ngensim's BLAS kernel: {runs[0].blas_kernel}")


def write_tokenized_text(corpus_path: Path, cache_directory: Path, text_path: Path) -> int:
    """Write the corpus's words in the order in which we train on them, and return their number."""
    corpus = tokenize_corpus(
        open_corpus(Settings.from_options(corpus=corpus_path)), cache_directory
    )
    words = np.array(
        list({w for path in corpus.block_paths for w in load_block(path).words}), object
    )
    with text_path.open("w", encoding="utf-8") as file:
        for tokens, indices in training.sample_blocks(corpus, list(words), training.Sample(), 0):
            lines = " ".join(words[indices[tokens]]).split("\n")
            file.writelines(f"{line}\n" for line in map(str.strip, lines) if line)
    return corpus.word_count


def time_training(corpus_path: Path, cache_directory: Path, algorithm: str) -> tuple:
    """Return the embedding, the total seconds, the training seconds and the peak resident bytes."""
    start_time, sample = perf_counter(), training.Sample()
    corpus = tokenize_corpus(
        open_corpus(Settings.from_options(corpus=corpus_path)), cache_directory
    )
    counts = training.count_words(corpus, training.list_candidate_words(corpus), sample, seed=0)
    training_start_time = perf_counter()
    vectors = training.train_vectors(corpus, counts, sample, algorithm=algorithm, seed=0)
    end_time = perf_counter()
    peak_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_bytes = peak_memory * (1 if sys.platform == "darwin" else 1024)
    embedding = comparison.Embedding(vectors.words, vectors.matrix)
    return embedding, end_time - start_time, end_time - training_start_time, peak_bytes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("corpus_path", type=Path)
    parser.add_argument("--gensim-directory", type=Path, help="keeps gensim's vectors")
    run_benchmark(**vars(parser.parse_args()))
