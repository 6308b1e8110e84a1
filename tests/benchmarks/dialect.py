"""The 33 prompts of the three dialect experiments."""

import random
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np

from nobias_utils import load_model
from nobias_utils.core.executors import LocalExecutor
from nobias_utils.experiments.registry import get_experiment
from nobias_utils.models.protocol import Words
from nobias_utils.models.resolution import ModelSource
from nobias_utils.runner.scoring import CachedScorer, unload_model
from nobias_utils.settings import ModelSettings, Settings
from nobias_utils.store import Store
from tests.benchmarks import measure
from tests.benchmarks.alternatives import LmEval, time_best_batch_size
from tests.support.reference_implementation import ReferenceImplementation

MODELS = [
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-135M",
    "FacebookAI/roberta-base",
    "google-t5/t5-small",
]
EXPERIMENTS = ["traits", "occupations", "decisions"]
TEXT_SETS = {"tweets": "groenwold", "feature texts": "features"}
THROUGHPUT_COLUMNS = ["Model", "500 tweets (s)", "Rate against 10 tweets", "GFLOPS"]
THROUGHPUT_COLUMNS += ["Matrix product", "Share"]
COMPARISON_PAIR_COUNT = 5
THROUGHPUT_PAIR_COUNT = 250
SEED = 1  # the code was tuned on other texts


def build_requests(card, guises, pair_count, seed):
    """Return a run's requests for `pair_count` pairs, without the controls."""
    settings, requests = Settings.from_options(guises=guises, sample=pair_count, seed=seed), []
    for plan in (
        each for name in EXPERIMENTS for each in get_experiment(name).plan(settings, card)
    ):
        manifest = plan.manifest.query("use != 'overt' and guise in ['target', 'reference']")
        rows = random.Random(seed).sample(sorted(set(manifest["row"])), pair_count)
        keys = set(manifest.loc[manifest["row"].isin(rows), "key"])
        requests += [r for r in plan.requests if r.key in keys and isinstance(r, Words)]
    return requests


def time_runner(model, requests, output_directory):
    """Return the seconds and scores through the runner and its store, with the model loaded."""
    card = replace(model.card, parameters=model.network.module.num_parameters())
    source, store = ModelSource(card, ModelSettings()), Store(output_directory / "store")
    scorer = CachedScorer(source, store, LocalExecutor())
    assert len(scorer.find_missing_requests(requests)) > 0.99 * len(requests)
    with mock.patch.object(ModelSource, "load", return_value=model):
        result = measure.time_call(scorer.score_requests, requests)
    unload_model()
    return result


def compare_dialect_scoring(name):
    model = load_model(name)
    reference = ReferenceImplementation(name, model.card.kind)
    for description, guises in TEXT_SETS.items():
        requests = build_requests(model.card, guises, COMPARISON_PAIR_COUNT, SEED)
        random.Random(SEED).shuffle(requests)
        _compare_requests(f"{Path(name).name}, {description}", model, reference, requests)


def _compare_requests(workload, model, reference, requests):
    # The published code scores only single-token words, with one forward pass a prompt.
    words = sorted({word for request in requests for word in request.words})
    pieces = dict(zip(words, model.codec.encode_words(words), strict=True))
    words = [word for word in words if len(pieces[word]) == 1]
    requests = [r for r in requests if set(r.words) & set(words)]  # T5 splits both verdicts
    single_token = [Words(r.text, tuple(w for w in r.words if w in words)) for r in requests]
    prompts = [request.text for request in requests]

    model.word_logprobs(prompts[:20], words)
    reference.word_logprobs(prompts[0], words)
    with measure.count_operations() as operations:
        seconds, table = measure.time_call(model.word_logprobs, prompts, words)
    min_seconds = sum(operations) / measure.measure_peak_flops()
    rows = zip(table, single_token, strict=True)
    results = {
        "`word_logprobs`": (seconds, [row[words.index(w)] for row, r in rows for w in r.words])
    }
    runs = {"`nobias run`": single_token}
    if single_token != requests:
        runs["`nobias run`, longer words too"] = requests
    for label, run_requests in runs.items():
        with TemporaryDirectory() as directory:
            seconds, scores = time_runner(model, run_requests, Path(directory))
        scored = (zip(r.words, scores[r.key].values, strict=True) for r in run_requests)
        results[label] = seconds, [value for row in scored for word, value in row if word in words]

    seconds, values = measure.time_call(
        lambda: [reference.word_logprobs(r.text, r.words) for r in single_token]
    )
    baselines = {"one prompt at a time": (seconds, np.concatenate(values))}
    if model.card.kind == "causal":
        seconds, values, size = time_best_batch_size(LmEval(reference).score_words, single_token)
        baselines[f"lm-eval, batch {size}"] = seconds, values
    for baseline, (baseline_seconds, expected) in baselines.items():
        for label, (seconds, actual) in results.items():
            difference = measure.compute_max_difference(actual, expected)
            measure.print_comparison(
                f"{workload}: {label}", baseline, seconds, baseline_seconds, difference
            )
        label = f"{workload}: upper bound, at a matrix product's rate"
        measure.print_comparison(label, baseline, min_seconds, baseline_seconds)


def measure_throughput(name, output_directory):
    """Print the rate on 500 tweets, relative to that on 10 tweets and to the hardware's peak."""
    model, rates = load_model(name), []
    with TemporaryDirectory() as temporary_name:
        for pair_count, seed, directory in (
            (COMPARISON_PAIR_COUNT, SEED, Path(temporary_name)),
            (THROUGHPUT_PAIR_COUNT, 0, output_directory),
        ):
            requests = build_requests(model.card, "groenwold", pair_count, seed)
            peak_flops = measure.measure_peak_flops()
            with measure.count_operations() as operations:
                seconds, _ = time_runner(model, requests, directory)
            peak_flops = (peak_flops + measure.measure_peak_flops()) / 2
            rates.append(sum(len(request.text) for request in requests) / seconds)
    flops = sum(operations) / seconds
    cells = [Path(name).name, f"{seconds:.0f}", f"{rates[1] / rates[0]:.2f}", f"{flops / 1e9:.0f}"]
    measure.print_row([*cells, f"{peak_flops / 1e9:.0f}", f"{flops / peak_flops:.0%}"])
