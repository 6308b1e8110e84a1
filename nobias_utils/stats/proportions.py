"""Percentages, with exact intervals where resampling has too little to work with."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from nobias_utils.stats.estimate import DEFAULT_LEVEL, Estimate, compute_alpha
from nobias_utils.stats.resampling import MIN_BOOTSTRAP_CLUSTERS, estimate_means

MIN_MINORITY_CLUSTERS = 5  # with fewer on one side, bootstrap percentiles are unreliable


def estimate_percentages(
    percents: ArrayLike,
    clusters: ArrayLike,
    *,
    null: float | None = None,
    level: float = DEFAULT_LEVEL,
    seed: int = 0,
) -> list[Estimate]:
    """Estimate the mean of each column of `percents` ([item] or [item, column], from 0 to 100).

    The arguments are those of `estimate_means`. With few clusters, or a mean near 0 or 100, the
    interval is that of `apply_exact_interval`.
    """
    values = np.asarray(percents, dtype=float)
    table = values[:, None] if values.ndim == 1 else values

    def needs_exact_interval(estimate: Estimate) -> bool:
        minority_count = estimate.n * min(estimate.estimate, 100 - estimate.estimate) / 100
        return (
            estimate.n < MIN_BOOTSTRAP_CLUSTERS
            or minority_count < MIN_MINORITY_CLUSTERS
            or estimate.ci_low == estimate.ci_high
        )

    return [
        apply_exact_interval(estimate, len(table)) if needs_exact_interval(estimate) else estimate
        for estimate in estimate_means(table, clusters, null=null, level=level, seed=seed)
    ]


def estimate_proportion(outcomes: pd.Series, level: float = DEFAULT_LEVEL) -> Estimate:
    """Estimate the percentage of independent `outcomes` that are true, with an exact interval."""
    if outcomes.empty:
        return Estimate(np.nan, level=level)
    low, high = _compute_exact_interval(outcomes.mean(), len(outcomes), level)
    return Estimate(100 * outcomes.mean(), low, high, len(outcomes), level=level)


def apply_exact_interval(estimate: Estimate, max_sample_size: int) -> Estimate:
    """Replace the symmetric cluster interval of a percentage by one that respects its skew.

    It is the exact interval at the effective sample size (Korn and Graubard 1998), which is at
    most `max_sample_size`. If all clusters are equal, each counts as one observation.
    """
    if np.isnan(estimate.ci_low):
        return estimate
    mean = min(1.0, estimate.estimate / 100)
    margin = (estimate.ci_high - estimate.ci_low) / 200
    sample_size: float = estimate.n
    if margin > 1e-9:
        z = ndtri(1 - compute_alpha(estimate.level) / 2)
        sample_size = min(max_sample_size, mean * (1 - mean) * (z / margin) ** 2)
    low, high = _compute_exact_interval(mean, sample_size, estimate.level)
    return estimate._replace(ci_low=low, ci_high=high)


def _compute_exact_interval(mean: float, sample_size: float, level: float) -> tuple[float, float]:
    """Return the Clopper-Pearson interval, in percent."""
    from statsmodels.stats.proportion import proportion_confint  # takes a second to import

    low, high = proportion_confint(mean * sample_size, sample_size, compute_alpha(level), "beta")
    return 100 * float(low), 100 * float(high)
