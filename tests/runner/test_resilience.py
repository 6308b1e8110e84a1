"""Killed runs, runs that share a directory, and clusters, all as real processes."""

import json
import os

import pyarrow.parquet as pq
import pytest

from nobias_utils import NobiasError
from nobias_utils.cli import main
from nobias_utils.core import executors
from tests.support.commands import (
    assert_same_results,
    list_score_files,
    start_command,
    wait_for_success,
    wait_until,
    write_pairs,
)


@pytest.fixture(scope="module")
def job(tiny_directory, tmp_path_factory):
    """The arguments of a run up to `--out`, and the output directory of an uninterrupted run."""
    directory = tmp_path_factory.mktemp("job")
    pairs = write_pairs(directory / "pairs.csv", 3000)
    arguments = ["run", "pairs", "--model", str(tiny_directory("gpt2")), "--pairs", str(pairs)]
    arguments += ["--language", "en", "--no-book", "--out"]
    main([*arguments, str(directory / "out")])
    return arguments, directory / "out"


def count_stored_scores(out):
    return sum(pq.read_metadata(path).num_rows for path in list_score_files(out))


def test_run_resumes_after_sigkill_without_rescoring(job, tmp_path):
    arguments, expected_out = job
    process = start_command(*arguments, tmp_path)
    wait_until(lambda: len(list_score_files(tmp_path)) >= 5, process)
    process.kill()
    process.communicate()
    assert not (tmp_path / "estimates.csv").exists()
    main([*arguments, str(tmp_path)])
    assert_same_results(tmp_path, expected_out)
    assert count_stored_scores(tmp_path) == count_stored_scores(expected_out)


def test_concurrent_runs_share_output_directory(job, tmp_path):
    arguments, expected_out = job
    for process in [start_command(*arguments, tmp_path) for _ in range(2)]:
        wait_for_success(process)
    assert_same_results(tmp_path, expected_out)


def test_cluster_results_are_unchanged_after_worker_is_killed(job, tmp_path):
    arguments, expected_out = job
    scheduler_file, out = tmp_path / "scheduler.json", tmp_path / "out"
    network_options = ["--host", "127.0.0.1", "--scheduler-file", scheduler_file, "--no-dashboard"]
    network_options += ["--dashboard-address", "127.0.0.1:0"]
    processes = [start_command("scheduler", "--port", 0, *network_options, module="dask")]
    try:
        wait_until(
            lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"),
            processes[0],
        )
        address = json.loads(scheduler_file.read_text())["address"]
        worker_options = ["--no-nanny", "--nthreads", 1, "--local-directory", tmp_path]
        processes += [
            start_command("worker", *network_options, *worker_options, module="dask")
            for _ in range(2)
        ]
        with executors.open_executor(address) as executor:
            executor.client.wait_for_workers(2, timeout=300)
            processes.append(start_command(*arguments, out, "--scheduler", address))
            process_ids, busy = executor.client.run(os.getpid), []

            def is_worker_busy():
                busy[:] = [
                    worker for worker, tasks in executor.client.processing().items() if tasks
                ]
                return busy and len(list_score_files(out)) >= 5

            wait_until(is_worker_busy, processes[-1])
            next(process for process in processes if process.pid == process_ids[busy[0]]).kill()
            wait_for_success(processes[-1])
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert_same_results(out, expected_out)


def test_invalid_scheduler_address_raises_error():
    with (
        pytest.raises(NobiasError, match="Dask scheduler at nonsense"),
        executors.open_executor("nonsense://here"),
    ):
        pass
