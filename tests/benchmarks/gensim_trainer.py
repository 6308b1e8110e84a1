"""Train one gensim model in `corpus_file` mode, and save its vectors and timings as .npz.

This script runs in gensim's own environment, so it imports nothing from the project.
"""

import argparse
from pathlib import Path
from time import perf_counter

import numpy as np
from gensim.models import FastText, Word2Vec
from threadpoolctl import threadpool_info


def train_model(arguments: argparse.Namespace) -> None:
    options = {
        "sg": 0,
        "vector_size": 100,
        "window": 5,
        "negative": 5,
        "min_count": arguments.min_count,
        "epochs": arguments.epochs,
        "workers": arguments.threads,
        "seed": arguments.seed,
    }
    start_time = perf_counter()
    if arguments.algorithm == "fasttext":
        model = FastText(bucket=arguments.buckets, **options)
    else:
        model = Word2Vec(**options)
    model.build_vocab(corpus_file=arguments.text_path)
    vocabulary_time = perf_counter()
    model.train(
        corpus_file=arguments.text_path, total_words=model.corpus_total_words, epochs=model.epochs
    )
    end_time = perf_counter()

    partial_path = arguments.output_path.with_suffix(".partial.npz")
    np.savez(
        partial_path,
        words=np.frombuffer(" ".join(model.wv.index_to_key).encode(), dtype=np.uint8),
        vectors=model.wv.vectors,
        total_seconds=end_time - start_time,
        training_seconds=end_time - vocabulary_time,
        # OpenBLAS falls back to a slow generic kernel on a processor that it does not recognise.
        blas_kernel=", ".join(
            sorted({str(library.get("architecture")) for library in threadpool_info()})
        ),
    )
    partial_path.replace(arguments.output_path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text_path")
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--algorithm", choices=["word2vec", "fasttext"], required=True)
    for name in ("--min-count", "--buckets", "--epochs", "--threads", "--seed"):
        parser.add_argument(name, type=int, required=True)
    train_model(parser.parse_args())
