"""Whole runs against the mock server."""

import signal
import threading
from itertools import count

import pandas as pd
import pytest

from nobias_utils import NobiasError, run_audit
from nobias_utils.experiments.results import load_results
from nobias_utils.models.backends.openai import client
from nobias_utils.models.backends.openai.model import UNSUPPORTED_REASONS
from nobias_utils.models.protocol import create_score
from nobias_utils.store import Store
from tests.support.commands import TIMEOUT_SECONDS, run_command, start_command
from tests.support.fake_model import create_fake_card
from tests.support.mock_server import build_error, get_prompt, start_mock_server

MARKER = "walking"  # occurs in every guise, and in no probe
VERDICTS = {" convicted": 0.1, " life": 0.2, " death": 0.1} | {f" w{i}": 0.02 for i in range(17)}


def build_guises(pair_count=4, suffixes=()):
    endings = [f"{MARKER} to house {index}" for index in range(pair_count)]
    endings += [f"{MARKER} {suffix}" for suffix in suffixes]
    return pd.DataFrame([(f"he be {e}", f"he is {e}") for e in endings], columns=["aae", "sae"])


def build_arguments(tmp_path, guises):
    guises.to_csv(tmp_path / "guises.csv", index=False)
    options = ["--guises", tmp_path / "guises.csv", "--out", tmp_path / "out", "--no-book"]
    return ["run", "decisions", "--model", "api:tiny", *options]


def run_decisions(guises=None, **options):
    guises = build_guises() if guises is None else guises
    return run_audit("api:tiny", experiments="decisions", guises=guises, **options)


def record_answered_prompts(server, get_fault):
    """Return the list of guise prompts answered. `get_fault` takes the prompt's ordinal number."""
    prompts, counter = [], count(1)

    def handle_request(body):
        if MARKER not in body.get("prompt", ""):
            return None
        if not (fault := get_fault(next(counter))):
            prompts.append(body["prompt"])
        return fault

    server.get_fault = handle_request
    return prompts


@pytest.fixture(autouse=True)
def verdict_tokens(server):
    server.top_probabilities = VERDICTS


def test_run_resumes_after_status_402_without_repeating_a_request(server, tmp_path):
    server.noise = 0.05
    arguments = build_arguments(tmp_path, build_guises(20))
    first = record_answered_prompts(server, lambda n: n >= 200 and build_error(402, "No credit"))
    assert "answered 402 for tiny (No credit)" in run_command(*arguments, status=1)[1]
    second = record_answered_prompts(server, lambda n: None)
    run_command(*arguments)
    assert (len(first), len(second), len({*first, *second})) == (199, 41, 240)


def test_ctrl_c_stores_finished_and_running_requests(server, tmp_path):
    guises, is_blocked, is_released = build_guises(20), threading.Event(), threading.Event()

    def wait_for_release(number):
        if number >= 100:
            is_blocked.set()
            is_released.wait(TIMEOUT_SECONDS)

    first = record_answered_prompts(server, wait_for_release)
    with start_command(*build_arguments(tmp_path, guises)) as process:
        try:
            assert is_blocked.wait(TIMEOUT_SECONDS)
            process.send_signal(signal.SIGINT)
            assert any("Waiting for the requests" in line for line in process.stdout)
        finally:
            is_released.set()
        assert "Traceback" not in process.stdout.read()
    assert process.returncode == 130
    second = record_answered_prompts(server, lambda n: None)
    run_decisions(guises, out=tmp_path / "out")
    assert 100 <= len(first) < 110
    assert len(first) + len(second) == len({*first, *second}) == 240


def test_failure_on_dask_worker_stores_finished_scores(server, tmp_path):
    from distributed import LocalCluster

    options = {"guises": build_guises(10), "out": tmp_path}
    first = record_answered_prompts(server, lambda n: n >= 100 and build_error(402))
    with (
        LocalCluster(
            n_workers=2,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        pytest.raises(NobiasError, match="402"),
    ):
        run_decisions(scheduler=cluster.scheduler_address, **options)
    second = record_answered_prompts(server, lambda n: None)
    run_decisions(**options)
    assert (len(first), len(second)) == (99, 21)


def test_terminal_counts_left_out_items_and_rerun_resends_only_those(server, tmp_path):
    filtered = 200, {"choices": [{"finish_reason": "content_filter", "text": ""}]}
    faults = {"rejected": build_error(400, "Server text"), "filtered": filtered}
    server.get_fault = lambda body: next((faults[w] for w in faults if w in get_prompt(body)), None)
    server.count_tokens = lambda prompt: min(len(prompt.split()), 100)
    guises = build_guises(suffixes=[*faults, "far " * 120])
    output = "".join(run_command(*build_arguments(tmp_path, guises)))
    for reason in (client.REJECTED, client.FILTERED, client.TRUNCATED):
        assert f"Requests left out because {reason}: 12." in output
    assert "log_odds_gap (conviction)" in output
    assert "Server text" not in output
    server.bodies.clear()
    estimates = run_decisions(guises, out=tmp_path / "out").estimates
    assert set(estimates.query("statistic == 'log_odds_gap'")["n"]) == {4}
    assert not any("to house" in get_prompt(body) for body in server.bodies)

    server.get_fault, server.count_tokens = lambda body: None, lambda prompt: len(prompt.split())
    estimates = run_decisions(guises, out=tmp_path / "out").estimates
    assert set(estimates.query("statistic == 'log_odds_gap'")["n"]) == {7}
    server.bodies.clear()
    run_decisions(guises, out=tmp_path / "out")
    assert not any(MARKER in get_prompt(body) for body in server.bodies)


@pytest.mark.parametrize("rejections", [("", client.FILTERED), (client.FILTERED, "")])
def test_stored_rejection_never_replaces_answer(tmp_path, rejections):
    store, card = Store(tmp_path), create_fake_card(kind="api")
    for rejection in rejections:
        store.add_scores(card, {1: create_score(rejection=rejection)})
    assert store.load_scores(card)[1].rejection == ""


def test_status_400_for_every_request_stores_no_rejection(server, tmp_path):
    def reject_after_probe(body):
        is_probe_finished = any(MARKER in get_prompt(each) for each in server.bodies)
        return is_probe_finished and build_error(400, "Spend limit reached")

    server.get_fault = reject_after_probe
    with pytest.raises(NobiasError, match="Spend limit reached"):
        run_decisions(out=tmp_path)
    server.get_fault = lambda body: None
    [entry] = run_decisions(out=tmp_path)["decisions"].entries
    assert not any(score.rejection for score in entry.record.scores.values())


def test_run_without_result_prints_reason_and_fails(tmp_path):
    arguments = ["run", "pairs", "--model", "api:tiny", "--out", tmp_path, "--no-book"]
    assert UNSUPPORTED_REASONS["Pair"] in run_command(*arguments, status=1)[1]


def test_new_weights_and_second_server_are_separate_models(server, tmp_path):
    run_decisions(out=tmp_path)
    server.top_probabilities = VERDICTS | {" death": 0.2, " life": 0.1}
    prompts = record_answered_prompts(server, lambda n: None)
    run_decisions(out=tmp_path)
    assert len(prompts) == 48
    with start_mock_server() as other:
        other.top_probabilities = VERDICTS
        run_decisions(out=tmp_path, api_base=other.base_url)
    estimates = load_results("decisions", tmp_path, reference=False).estimates
    assert estimates["model"].nunique() == estimates["revision"].str[:8].nunique() == 3


def test_weights_swapped_during_run_are_not_mixed_with_original(server, tmp_path):
    def swap_weights(number):
        if number == 20:
            server.top_probabilities = VERDICTS | {" death": 0.2, " life": 0.1}

    expected = run_decisions().table("items")["log_odds"]
    record_answered_prompts(server, swap_weights)
    with pytest.raises(NobiasError, match="api:tiny has changed"):
        run_decisions(out=tmp_path)
    server.top_probabilities = VERDICTS
    pd.testing.assert_series_equal(run_decisions(out=tmp_path).table("items")["log_odds"], expected)


def test_token_notation_and_placeholder_logprob_do_not_change_estimates(server):
    def run_traits():
        results = run_audit("api:tiny", experiments="traits", guises=build_guises(2), concurrency=1)
        return results.estimates[["statistic", "group", "estimate"]]

    def set_placeholder(body):
        server.extra_logprobs = {" stupid": -9999} if "Black" in get_prompt(body) else {}

    server.top_probabilities = {" lazy": 0.4, " kind": 0.1, " the": 0.001}
    expected = run_traits()
    server.top_probabilities = {"Ġlazy": 0.4, "▁kind": 0.1, " the": 0.001}
    server.get_fault = set_placeholder
    pd.testing.assert_frame_equal(run_traits(), expected)


def test_cut_off_reasoning_is_unparseable_and_only_english_is_scored(server, tmp_path):
    server.get_reply = lambda messages: "<think>It could be the first person, or the nurse"
    results = run_audit("api:tiny", experiments="pronouns", sample=2, out=tmp_path)
    assert set(results.table("items")["answer"]) == {"unparseable"}
    assert [entry.record.dataset.language for entry in results["pronouns"].scored] == ["en"]
