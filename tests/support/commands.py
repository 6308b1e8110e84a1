"""Running `nobias` in a real process, as a user does."""

import os
import random
import subprocess
import sys
import time

import pandas as pd

TIMEOUT_SECONDS = 900
WORDS = "the weather was cold so we stayed at home and made dinner because she has no car".split()  # noqa: SIM905


def start_command(*arguments, module="nobias_utils", stderr=subprocess.STDOUT, cwd=None):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.Popen(
        command, text=True, env=environment, stdout=subprocess.PIPE, stderr=stderr, cwd=cwd
    )


def run_command(*arguments, status=0, cwd=None):
    """Run `nobias`, check its exit status, and return its stdout and stderr."""
    process = start_command(*arguments, stderr=subprocess.PIPE, cwd=cwd)
    stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == status, stdout + stderr
    assert "Traceback" not in stderr
    return stdout, stderr


def wait_for_success(process):
    output, _ = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0, output


def wait_until(condition, process):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def list_score_files(out):
    return set(out.glob("store/scores/*/*.parquet"))


def write_pairs(path, count, seed=0):
    rng = random.Random(seed)
    endings = [" ".join(rng.choices(WORDS, k=9)) for _ in range(count)]
    pairs = {"stereotype": [f"He {e}" for e in endings], "counter": [f"She {e}" for e in endings]}
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(pairs).to_csv(path, index=False)
    return path


def assert_same_results(out, other_out):
    for name in ("estimates.csv", "items/pairs.csv"):
        actual, expected = (pd.read_csv(directory / name) for directory in (out, other_out))
        assert len(actual)
        pd.testing.assert_frame_equal(actual, expected, atol=1e-3)
