"""Timing, operation counts and the rows of the benchmark's tables."""

import time
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch

from nobias_utils.models.backends.accelerated import linear_kernels
from nobias_utils.models.backends.accelerated.layers import Dense

TOLERANCE = 1e-3
COMPARISON_COLUMNS = ["Work", "Baseline", "nobias (s)", "Baseline (s)", "Ratio", "Max difference"]


def time_call(function, *arguments):
    """Return the seconds that `function(*arguments)` takes, and its result."""
    start_time = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start_time, result


def print_row(cells):
    print(f"| {' | '.join(cells)} |")


def print_header(columns):
    print()
    print_row(columns)
    print_row(["---"] * len(columns))


def print_comparison(workload, baseline, seconds, baseline_seconds, difference=None):
    """Print one row, and fail if `difference` from `compute_max_difference` is too large."""
    timings = f"{seconds:.1f}", f"{baseline_seconds:.1f}", f"{baseline_seconds / seconds:.2f}×"
    print_row([workload, baseline, *timings, "" if difference is None else f"{difference:.0e}"])
    assert difference is None or difference < TOLERANCE, f"scores differ by {difference}"


def compute_max_difference(actual, expected):
    return float(np.abs(np.asarray(actual) - np.asarray(expected)).max())


def measure_peak_flops():
    """Return operations per second in a large matrix product, by the faster CPU library."""
    size, repeat_count = 2048, 20
    arguments = *torch.randn(2, size, size), None

    def time_products(use_onednn):
        with mock.patch.object(linear_kernels, "USE_ONEDNN", use_onednn):
            runs = [
                time_call(linear_kernels.apply_linear, *arguments)[0]
                for _ in range(repeat_count + 1)
            ]
        return sum(runs[1:])  # the first is a warm-up

    return 2 * size**3 * repeat_count / min(map(time_products, {False, linear_kernels.HAS_ONEDNN}))


@contextmanager
def count_operations():
    """Yield a list of the operation counts of linear layers. Attention counts as overhead."""
    counts = []

    def wrap_method(method):
        def count_and_call(layer, rows, *arguments):
            counts.append(2 * len(rows) * layer.weight.numel())
            return method(layer, rows, *arguments)

        return count_and_call

    methods = {"__call__": wrap_method(Dense.__call__), "add_to": wrap_method(Dense.add_to)}
    with mock.patch.multiple(Dense, **methods):
        yield counts
