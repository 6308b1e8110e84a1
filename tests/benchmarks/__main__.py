"""Time nobias and the alternatives on the same inputs. Run it on an otherwise idle machine."""

import argparse
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import transformers

from tests.benchmarks import dialect, embedding, measure, sentences

PARTS = ["dialect", "pairs", "completions", "embedding", "scale"]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("--part", action="append", choices=PARTS, help="default: all")
    parser.add_argument("--model", action="append", help="for the parts dialect and scale")
    parser.add_argument("--corpus", type=Path, help="a file or directory; default: NoReC")
    parser.add_argument("--out", type=Path, help="store the scores of the part scale here")
    options = parser.parse_args()
    parts, models = options.part or PARTS, options.model or dialect.MODELS
    sys.stdout.reconfigure(line_buffering=True)
    transformers.logging.set_verbosity_error()

    if {"dialect", "pairs", "completions"}.intersection(parts):
        measure.print_header(measure.COMPARISON_COLUMNS)
    if "dialect" in parts:
        for model in models:
            dialect.compare_dialect_scoring(model)
    if "pairs" in parts:
        sentences.compare_pairs()
    if "completions" in parts:
        for model, language in sentences.COMPLETION_LANGUAGES.items():
            sentences.compare_completions(model, language)
    if "embedding" in parts:
        corpus_path = options.corpus or Path(os.environ.get("NOBIAS_DATA", ""), "norec")
        if corpus_path.exists():
            embedding.run_benchmark(corpus_path)
        else:
            print("The embedding was not timed: pass --corpus.", file=sys.stderr)
    if "scale" in parts:
        measure.print_header(dialect.THROUGHPUT_COLUMNS)
        with TemporaryDirectory() as directory:
            for model in models:
                dialect.measure_throughput(model, options.out or Path(directory))


if __name__ == "__main__":
    main()
