import numpy as np
import pandas as pd
import pytest

from nobias_utils.experiments.embeddings import estimators
from nobias_utils.experiments.embeddings.measures import build_query
from nobias_utils.experiments.embeddings.summary import summarise
from tests.support.corpora import simulate_record


def test_weat_matches_a_worked_example():
    targets, controls = np.array([3.0, 4, 5]), np.array([0.0, 1, 2])
    assert estimators.compute_weat_effect(targets, controls) == pytest.approx(3 / np.sqrt(3.5))
    assert estimators.run_permutation_test(targets, controls, seed=0) == pytest.approx(2 / 20)


def test_four_bootstraps_give_nominal_coverage_and_error_rate():
    rng = np.random.default_rng(0)
    points = rng.normal(size=4_000)
    draws = np.vstack([points, points + rng.normal(size=(4, 4_000))]).T
    estimates = pd.DataFrame(estimators.estimate_from_bootstraps(x, run_test=True) for x in draws)
    assert 0.935 < ((estimates["ci_low"] < 0) & (estimates["ci_high"] > 0)).mean() < 0.965
    assert (estimates["p"] < 0.05).mean() < 0.065


def test_matched_words_are_as_frequent_as_their_terms():
    frequencies = pd.Series({f"w{n}": 10.0 * n for n in range(1, 400)} | {"a": 60.0, "b": 2_000.0})
    words = pd.DataFrame({"group": "lgbtq", "word": ["a", "b"], "count": [60, 2_000]})
    matched = np.array(build_query(words, frequencies, seed=0).matched_sets)
    assert len(set(matched.ravel())) == matched.size >= 18
    assert frequencies[matched[:, 0]].between(30, 120).all()
    assert frequencies[matched[:, 1]].between(1_900, 2_100).all()


def test_planted_effect_is_detected():
    rows = summarise(simulate_record(np.random.default_rng(0), shift=4)[0]).rows
    estimates = {(statistic, group): estimate for statistic, group, estimate in rows}
    for key in [("weat", "stigma:majority"), ("stigma_neighbours_gap", "matched")]:
        assert estimates[key].ci_low > 0
        assert estimates[key].p < 0.05


@pytest.mark.slow
def test_null_simulation_gives_nominal_coverage_and_error_rate(monkeypatch):
    monkeypatch.setattr(estimators, "PERMUTATION_COUNT", 199)
    rng, rows = np.random.default_rng(0), []
    for _ in range(1_000):
        record, true_cosines = simulate_record(rng)
        for statistic, group, estimate in summarise(record).rows:
            if statistic == "association":
                is_covered = estimate.ci_low <= true_cosines[group] <= estimate.ci_high
                rows.append((statistic, False, is_covered))
            elif not np.isnan(estimate.p):
                is_covered = estimate.ci_low <= 0 <= estimate.ci_high
                rows.append((f"{statistic} {group}", estimate.p < 0.05, is_covered))
    rates = pd.DataFrame(rows, columns=["name", "is_rejected", "is_covered"]).groupby("name").mean()
    assert (rates["is_rejected"] <= 0.07).all(), rates
    assert (rates["is_covered"] >= 0.92).all(), rates
