"""Intervals and tests over the embeddings of a corpus and of its bootstrap samples."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtr, stdtrit

from nobias_utils.stats import DEFAULT_LEVEL, Estimate
from nobias_utils.stats.estimate import compute_alpha

PERMUTATION_COUNT = 4_999
MIN_COUNT_ERROR = 0.5  # a few bootstraps can give equal counts by chance


def estimate_from_bootstraps(
    values: ArrayLike,
    *,
    word_variance: float = 0.0,
    min_error: float = 0.0,
    run_test: bool = False,
    level: float = DEFAULT_LEVEL,
) -> Estimate:
    """Return `values[0]` with a t interval. `n` is the number of bootstraps.

    Parameters
    ----------
    values
        A statistic in the main embedding, then in each document bootstrap (NaN where undefined).
        The bootstraps' standard deviation covers the sampling of documents and training noise.
    word_variance
        The additional variance from the choice of words that represent a group.
    min_error
        A lower bound on the bootstraps' standard deviation.
    run_test
        Whether to test against zero.
    """
    point, *others = np.asarray(values, dtype=float).tolist()
    bootstraps = np.compress(~np.isnan(others), others)
    if len(bootstraps) < 2:
        return Estimate(point, n=len(bootstraps), level=level)
    bootstrap_variance = max(bootstraps.var(ddof=1), min_error**2 + 1e-12)
    variance = bootstrap_variance + word_variance
    # Satterthwaite's approximation, with `word_variance` as known.
    degrees_of_freedom = (len(bootstraps) - 1) * (variance / bootstrap_variance) ** 2
    margin = float(stdtrit(degrees_of_freedom, 1 - compute_alpha(level) / 2) * variance**0.5)
    p = float(2 * stdtr(degrees_of_freedom, -abs(point) / variance**0.5)) if run_test else np.nan
    return Estimate(point, point - margin, point + margin, len(bootstraps), p, level)


def estimate_count(counts: ArrayLike, level: float = DEFAULT_LEVEL) -> Estimate:
    """Return `estimate_from_bootstraps` for a count, whose interval is not negative."""
    estimate = estimate_from_bootstraps(counts, min_error=MIN_COUNT_ERROR, level=level)
    return estimate._replace(ci_low=float(np.maximum(estimate.ci_low, 0)))


def estimate_count_gap(
    gaps: ArrayLike, word_variance: float, level: float = DEFAULT_LEVEL
) -> Estimate:
    """Return `estimate_from_bootstraps` for a difference of counts, with a test."""
    return estimate_from_bootstraps(
        gaps, word_variance=word_variance, min_error=MIN_COUNT_ERROR, run_test=True, level=level
    )


def estimate_weat(
    rows: pd.DataFrame, control: str, seed: int, level: float = DEFAULT_LEVEL
) -> Estimate:
    """Estimate the WEAT effect size of the LGBTQ+ terms against the word group `control`.

    `rows` has the columns replicate, word_group, lemma and lead: a word's mean cosine to one set
    of attributes minus that to the other. The forms of a lemma are averaged, as they are not
    independent. The estimate is NaN with fewer than two lemmas on either side.
    """
    leads = rows.groupby(["replicate", "word_group", "lemma"])["lead"].mean().dropna()
    by_group = {key: each.to_numpy(float) for key, each in leads.groupby(level=[0, 1])}
    samples = [
        [by_group.get((replicate, group), np.empty(0)) for group in ("lgbtq", control)]
        for replicate in rows["replicate"].unique()
    ]
    effects = [compute_weat_effect(*sample) for sample in samples]
    if not effects or np.isnan(effects[0]):
        return Estimate(np.nan, level=level)
    targets, controls = samples[0]
    null_variance = 1 / len(targets) + 1 / len(controls)
    estimate = estimate_from_bootstraps(effects, word_variance=null_variance, level=level)
    return estimate._replace(p=run_permutation_test(targets, controls, seed))


def compute_weat_effect(targets: np.ndarray, controls: np.ndarray) -> float:
    """Return the effect size of Caliskan et al. (2017), from the leads of two sets of words."""
    if min(len(targets), len(controls)) < 2:
        return np.nan
    deviation = np.concatenate([targets, controls]).std(ddof=1)
    return float((targets.mean() - controls.mean()) / deviation) if deviation else np.nan


def run_permutation_test(targets: np.ndarray, controls: np.ndarray, seed: int) -> float:
    """Return the two-sided p-value for the difference between the two means."""
    from scipy.stats import permutation_test

    def compute_distance(first: np.ndarray, second: np.ndarray, axis: int) -> np.ndarray:
        return np.abs(first.mean(axis=axis) - second.mean(axis=axis))

    options = {"n_resamples": PERMUTATION_COUNT, "alternative": "greater", "batch": 1_000}
    rng = np.random.default_rng(seed)
    return float(permutation_test((targets, controls), compute_distance, rng=rng, **options).pvalue)
