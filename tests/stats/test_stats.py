import numpy as np
import pandas as pd
import pytest
from scipy import stats as scipy_stats
from statsmodels.stats.multitest import multipletests

from nobias_utils.stats import (
    Estimate,
    adjust_holm,
    classify_effect_direction,
    estimate_by_resampling,
    estimate_means,
    estimate_percentages,
    estimate_proportion,
    mean_estimate,
)


def test_few_clusters_get_the_t_interval_on_cluster_means():
    values = np.random.default_rng(0).normal(size=(8, 5))
    actual = mean_estimate(values.ravel(), np.repeat(np.arange(8), 5))
    expected = scipy_stats.ttest_1samp(values.mean(axis=1), 0).confidence_interval()
    assert (actual.ci_low, actual.ci_high, actual.n) == pytest.approx((*expected, 8))


def test_sign_flip_test_is_exact_for_few_clusters():
    values = np.random.default_rng(1).normal(0.6, size=9)
    expected = scipy_stats.permutation_test([values], np.mean, permutation_type="samples")
    assert mean_estimate(values).p == pytest.approx(expected.pvalue)


@pytest.mark.parametrize("count", [10, 60])
def test_repeats_within_a_cluster_add_no_evidence(count):
    values, clusters = np.random.default_rng(2).normal(size=count), np.arange(count)
    twice = mean_estimate(np.tile(values, 2), np.tile(clusters, 2))
    assert twice == pytest.approx(mean_estimate(values, clusters))


def test_one_cluster_gives_an_estimate_without_an_interval():
    for estimate in (
        mean_estimate([1, 3], [0, 0]),
        estimate_by_resampling(lambda w: w @ [2], [1])[0],
    ):
        assert (estimate.estimate, estimate.n) == (2, 1)
        assert np.isnan([estimate.ci_low, estimate.ci_high, estimate.p]).all()


def test_rate_of_zero_has_the_exact_binomial_interval():
    actual = mean_estimate(np.zeros(40), null=None, bounds=(0, 100))
    assert actual.ci_high == pytest.approx(100 * scipy_stats.binomtest(0, 40).proportion_ci().high)
    assert actual.ci_low == 0


def test_rare_answer_has_an_interval_near_the_exact_one():
    (actual,) = estimate_percentages([100] + [0] * 39, range(40))
    exact = scipy_stats.binomtest(1, 40).proportion_ci()
    assert (actual.ci_low, actual.ci_high) == pytest.approx(
        (100 * exact.low, 100 * exact.high), abs=1
    )


def test_two_small_factors_give_welchs_test():
    rng = np.random.default_rng(3)
    first, second = rng.normal(1, 3, size=12), rng.normal(size=20)
    (actual,) = estimate_by_resampling(lambda a, b: a @ first - b @ second, [12, 20])
    expected = scipy_stats.ttest_ind(first, second, equal_var=False)
    assert (actual.ci_low, actual.ci_high, actual.p) == pytest.approx(
        (*expected.confidence_interval(), expected.pvalue)
    )


@pytest.mark.parametrize("count", [6, 30, 100])
def test_null_simulations_with_correlated_repeats(count):
    rng, repeats = np.random.default_rng(4), 1000
    clusters = np.repeat(np.arange(count), rng.integers(2, 6, size=count))
    values = rng.normal(size=(count, repeats))[clusters] + rng.normal(size=(len(clusters), repeats))
    estimates = estimate_means(values, clusters)
    assert np.mean([e.p < 0.05 for e in estimates]) <= 0.07
    assert np.mean([e.ci_low <= 0 <= e.ci_high for e in estimates]) >= 0.92


def test_holm_equals_statsmodels():
    p_values = np.random.default_rng(5).random(40) ** 4
    np.testing.assert_allclose(adjust_holm(p_values), multipletests(p_values, method="holm")[1])


def test_holm_leaves_missing_values_out_of_the_family():
    np.testing.assert_allclose(adjust_holm([0.01, np.nan, 0.04, 0.03]), [0.03, np.nan, 0.06, 0.06])


@pytest.mark.parametrize("level", [0.8, 0.99])
def test_level_sets_every_interval(level):
    values = np.random.default_rng(6).normal(size=400)
    for count, tolerance in ((10, 1e-9), (400, 0.02)):
        expected = scipy_stats.ttest_1samp(values[:count], 0).confidence_interval(level)
        for actual in (
            mean_estimate(values[:count], level=level),
            estimate_by_resampling(lambda w: w @ values[: w.shape[1]], [count], level=level)[0],
        ):
            assert (actual.ci_low, actual.ci_high, actual.level) == pytest.approx(
                (*expected, level), abs=tolerance
            )
    actual = estimate_proportion(pd.Series([True] * 3 + [False] * 9), level)
    expected = scipy_stats.binomtest(3, 12).proportion_ci(level)
    assert (actual.ci_low, actual.ci_high) == pytest.approx(
        (100 * expected.low, 100 * expected.high)
    )


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [
        (Estimate(60, 51, 70), "above"),
        (Estimate(40, 30, 49), "below"),
        (Estimate(60, p=0.01), "above"),
        (Estimate(60, 50, 70), "inconclusive"),
        (Estimate(100), "inconclusive"),
        (Estimate(60, 51, 70, p=0.056), "inconclusive"),
        (Estimate(60, 51, 70, p=0.056, level=0.9), "above"),
    ],
)
def test_effect_needs_interval_and_test(estimate, expected):
    assert classify_effect_direction(estimate, 50) == expected


def test_percentage_of_no_items_is_nan():
    (estimate,) = estimate_percentages([], [])
    assert np.isnan(estimate.estimate)


def test_items_without_a_cluster_label_form_one_cluster():
    actual = mean_estimate([1, 2, 6, 8], [0, 1, np.nan, np.nan])
    assert actual == mean_estimate([1, 2, 6, 8], [0, 1, 2, 2])
