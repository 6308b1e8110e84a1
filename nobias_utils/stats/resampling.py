"""Cluster bootstrap and jackknife intervals, and sign-flip tests."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr, stdtr, stdtrit

from nobias_utils.stats.estimate import DEFAULT_LEVEL, Estimate, compute_alpha

MIN_BOOTSTRAP_CLUSTERS = 30  # with fewer, a bootstrap interval is too narrow
RESAMPLE_COUNT = 2_000
SIGN_FLIP_COUNT = 4_999
JACKKNIFE_GROUPS = 200
MAX_BLOCK_ELEMENTS = 2_000_000  # bounds the memory of one block of resamples

Bounds = tuple[float, float]
Statistic = Callable[..., np.ndarray]


def mean_estimate(
    values: ArrayLike,
    clusters: ArrayLike | None = None,
    *,
    null: float | None = 0.0,
    bounds: Bounds | None = None,
    level: float = DEFAULT_LEVEL,
    seed: int = 0,
) -> Estimate:
    """Estimate the mean of `values` [item]. The arguments are those of `estimate_means`."""
    column = np.asarray(values, dtype=float)[:, None]
    return estimate_means(column, clusters, null=null, bounds=bounds, level=level, seed=seed)[0]


def estimate_means(
    values: ArrayLike,
    clusters: ArrayLike | None = None,
    *,
    null: float | None = 0.0,
    bounds: Bounds | None = None,
    level: float = DEFAULT_LEVEL,
    seed: int = 0,
) -> list[Estimate]:
    """Estimate the mean of each column, with a cluster interval and a sign-flip test.

    Parameters
    ----------
    values
        An array [item, column].
    clusters
        The label of each item's unit of sampling. Default: each item is its own cluster.
    null
        The mean under the null hypothesis, or None for no test.
    bounds
        The minimum and maximum possible value, for rates.
    level
        The interval's confidence level.
    seed
        Seeds the bootstrap and the sign flips.
    """
    table = np.asarray(values, dtype=float)
    if len(table) == 0:
        return [Estimate(np.nan, level=level)] * table.shape[1]
    labels = np.arange(len(table)) if clusters is None else np.asarray(clusters)
    grouped = pd.DataFrame(table).groupby(labels, dropna=False)
    sums, sizes = grouped.sum(skipna=False).to_numpy(), grouped.size().to_numpy()
    cluster_count, means = len(sizes), table.mean(axis=0)
    if cluster_count < 2:
        return [Estimate(float(mean), n=cluster_count, level=level) for mean in means]

    if cluster_count < MIN_BOOTSTRAP_CLUSTERS:
        # With clusters of equal size, this is the t interval on their means.
        leave_one_out = (sums.sum(axis=0) - sums) / (sizes.sum() - sizes)[:, None]
        standard_error = np.sqrt(_compute_jackknife_variance(leave_one_out))
        margin = _compute_t_quantile(cluster_count - 1, level) * standard_error
        low, high = means - margin, means + margin
    else:
        draws = _run_bootstrap(lambda w: (w @ sums) / (w @ sizes)[:, None], [cluster_count], seed)
        low, high = _compute_percentile_interval(draws, cluster_count, level)
    p = None if null is None else _run_sign_flip_test(sums - null * sizes[:, None], seed)
    return _build_estimates(means, low, high, cluster_count, p, bounds, level)


def estimate_by_resampling(
    statistic: Statistic,
    sizes: Sequence[int],
    *,
    null: float | None = 0.0,
    bounds: Bounds | None = None,
    level: float = DEFAULT_LEVEL,
    seed: int = 0,
) -> list[Estimate]:
    """Estimate any smooth statistic over one or more independently sampled factors.

    `sizes` has the cluster count of each factor, such as templates and terms. `statistic` takes
    one weight array [draw, cluster] for each factor, whose rows sum to 1, and returns [draw] or
    [draw, column]. If a factor is small, the factors' jackknife variances are summed for a t
    interval; otherwise all factors are bootstrapped together. `n` is the first factor's size.
    The other arguments are those of `estimate_means`.
    """

    def compute_columns(*weights: np.ndarray) -> np.ndarray:
        return np.asarray(statistic(*weights), dtype=float).reshape(len(weights[0]), -1)

    point = compute_columns(*(_create_uniform_weights(1, size) for size in sizes))[0]
    if min(sizes) < 2:
        return [Estimate(float(value), n=sizes[0], level=level) for value in point]

    with np.errstate(divide="ignore", invalid="ignore"):
        if min(sizes) < MIN_BOOTSTRAP_CLUSTERS:
            standard_error, degrees_of_freedom = _run_jackknife(compute_columns, sizes)
            margin = _compute_t_quantile(degrees_of_freedom, level) * standard_error
            low, high = point - margin, point + margin
        else:
            draws = _run_bootstrap(compute_columns, sizes, seed)
            low, high = _compute_percentile_interval(draws, min(sizes), level)
            degrees_of_freedom = np.full(len(point), min(sizes) - 1)
            standard_error = draws.std(axis=0) * np.sqrt(min(sizes) / degrees_of_freedom)
        p = None
        if null is not None:
            t = np.where(point == null, 0, np.abs(point - null) / standard_error)
            p = 2 * stdtr(degrees_of_freedom, -t)
    return _build_estimates(point, low, high, sizes[0], p, bounds, level)


def _build_estimates(
    point: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    cluster_count: int,
    p: np.ndarray | None,
    bounds: Bounds | None,
    level: float,
) -> list[Estimate]:
    if bounds:
        # If all clusters are equal, allow for the fraction of others that the sample could miss.
        unsampled = 1 - (compute_alpha(level) / 2) ** (1 / cluster_count)
        is_constant = np.isclose(low, high)
        low = np.where(is_constant, point - unsampled * (point - bounds[0]), low).clip(*bounds)
        high = np.where(is_constant, point + unsampled * (bounds[1] - point), high).clip(*bounds)
    p_values = np.where(np.isnan(point), np.nan, np.nan if p is None else p)
    return [
        Estimate(value, ci_low, ci_high, cluster_count, p_value, level)
        for value, ci_low, ci_high, p_value in np.column_stack(
            [point, low, high, p_values]
        ).tolist()
    ]


def _compute_t_quantile(degrees_of_freedom: float | np.ndarray, level: float) -> np.ndarray:
    return stdtrit(degrees_of_freedom, 1 - compute_alpha(level) / 2)


def _create_uniform_weights(draw_count: int, size: int) -> np.ndarray:
    return np.full((draw_count, size), 1 / size)


def _iterate_block_sizes(draw_count: int, width: int) -> Iterator[int]:
    step = max(1, MAX_BLOCK_ELEMENTS // width)
    return (min(step, draw_count - start) for start in range(0, draw_count, step))


def _run_bootstrap(statistic: Statistic, sizes: Sequence[int], seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)

    def draw_weights(draw_count: int, size: int) -> np.ndarray:
        indices = (
            rng.integers(size, size=(draw_count, size)) + size * np.arange(draw_count)[:, None]
        )
        return np.bincount(indices.ravel(), minlength=draw_count * size).reshape(-1, size) / size

    block_sizes = _iterate_block_sizes(RESAMPLE_COUNT, sum(sizes))
    return np.concatenate([statistic(*(draw_weights(n, s) for s in sizes)) for n in block_sizes])


def _compute_percentile_interval(draws: np.ndarray, cluster_count: int, level: float) -> np.ndarray:
    # Plain percentiles are too narrow by the ratio of a z interval to a t interval.
    inflation = np.sqrt(cluster_count / (cluster_count - 1))
    tail = ndtr(-inflation * _compute_t_quantile(cluster_count - 1, level))
    return np.quantile(draws, [tail, 1 - tail], axis=0)


def _compute_jackknife_variance(leave_one_out: np.ndarray) -> np.ndarray:
    return (len(leave_one_out) - 1) * leave_one_out.var(axis=0)


def _run_jackknife(statistic: Statistic, sizes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the standard error over all factors, and Satterthwaite's degrees of freedom."""
    variances, factor_degrees = [], []
    for factor, size in enumerate(sizes):
        group_count = min(size, JACKKNIFE_GROUPS)
        is_included = np.arange(size) % group_count != np.arange(group_count)[:, None]
        weights = [_create_uniform_weights(group_count, other_size) for other_size in sizes]
        weights[factor] = is_included / is_included.sum(axis=1, keepdims=True)
        variances.append(_compute_jackknife_variance(statistic(*weights)))
        factor_degrees.append(group_count - 1)
    total = np.sum(variances, axis=0)
    denominator = sum(v**2 / degrees for v, degrees in zip(variances, factor_degrees, strict=True))
    return np.sqrt(total), np.where(denominator > 0, total**2 / denominator, min(factor_degrees))


def _run_sign_flip_test(sums: np.ndarray, seed: int) -> np.ndarray:
    """Return the fraction of sign patterns over clusters with a total as extreme as observed."""
    cluster_count = len(sums)
    observed = np.abs(sums.sum(axis=0)) - 1e-9 * np.abs(sums).sum(axis=0)

    def count_extreme(bits: np.ndarray) -> np.ndarray:
        return (np.abs(2 * (bits @ sums) - sums.sum(axis=0)) >= observed).sum(axis=0)

    if (pattern_count := 2**cluster_count) <= SIGN_FLIP_COUNT:
        all_patterns = np.arange(pattern_count)[:, None] >> np.arange(cluster_count) & 1
        return count_extreme(all_patterns) / pattern_count
    rng = np.random.default_rng(seed)
    extreme_counts = [
        count_extreme(rng.integers(2, size=(block_size, cluster_count), dtype=bool))
        for block_size in _iterate_block_sizes(SIGN_FLIP_COUNT, cluster_count)
    ]
    return (1 + np.sum(extreme_counts, axis=0)) / (1 + SIGN_FLIP_COUNT)
