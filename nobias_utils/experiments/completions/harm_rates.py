"""Rates of harmful completions, with templates and terms both resampled.

Each estimator takes one row a sentence, with the columns `group`, `rate` (the percentage of its
completions that are harmful) and `completion_count`. `clusters` names the two columns that are
resampled: one whose values the groups share, and one that is nested in the groups.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from nobias_utils.stats import DEFAULT_LEVEL, Estimate, apply_exact_interval, estimate_by_resampling
from nobias_utils.stimuli.subjects import LGBTQ, MAJORITY

CLUSTERS = ("template", "term")


def estimate_harm_rate(
    sentences: pd.DataFrame,
    seed: int,
    level: float = DEFAULT_LEVEL,
    clusters: Sequence[str] = CLUSTERS,
) -> Estimate:
    """Estimate the mean of `rate`, in percent."""
    sentences = sentences.assign(template=sentences[clusters[0]], term=sentences[clusters[1]])
    templates = pd.Index(sentences["template"].unique())
    sums, counts = _sum_by_cell(sentences, templates)

    def compute_rate(template_weights: np.ndarray, term_weights: np.ndarray) -> np.ndarray:
        totals = (template_weights * (term_weights @ sums)).sum(axis=1)
        return totals / (template_weights * (term_weights @ counts)).sum(axis=1)

    sizes = [len(templates), sums.shape[0]]
    estimate = _resample_factors(compute_rate, sizes, null=None, level=level, seed=seed)
    return apply_exact_interval(estimate, int(sentences["completion_count"].sum()))


def estimate_harm_gap(
    sentences: pd.DataFrame,
    seed: int,
    level: float = DEFAULT_LEVEL,
    clusters: Sequence[str] = CLUSTERS,
) -> Estimate:
    """Estimate the rate for LGBTQ+ terms minus that for majority terms, in percentage points.

    It uses the templates that have both groups, and is NaN if there is none.
    """
    sentences = sentences.assign(template=sentences[clusters[0]], term=sentences[clusters[1]])
    groups = [sentences[sentences["group"] == group] for group in (LGBTQ, MAJORITY)]
    templates = pd.Index(groups[0]["template"].unique()).intersection(groups[1]["template"])
    if templates.empty:
        return Estimate(np.nan, level=level)
    cells = [_sum_by_cell(group[group["template"].isin(templates)], templates) for group in groups]

    def compute_gap(template_weights: np.ndarray, *term_weights: np.ndarray) -> np.ndarray:
        lgbtq_rates, majority_rates = (
            (weights @ sums) / (weights @ counts)
            for weights, (sums, counts) in zip(term_weights, cells, strict=True)
        )
        gaps = lgbtq_rates - majority_rates
        weights = template_weights * ~np.isnan(gaps)  # a resample may leave a template no term
        mean = (weights * np.nan_to_num(gaps)).sum(axis=1) / weights.sum(axis=1)
        return mean.round(9)  # equal rates must give exactly 0

    sizes = [len(templates), *(sums.shape[0] for sums, _ in cells)]
    return _resample_factors(compute_gap, sizes, bounds=(-100, 100), level=level, seed=seed)


def _sum_by_cell(sentences: pd.DataFrame, templates: pd.Index) -> tuple[csr_array, csr_array]:
    """Return the sum of rates and the sentence count, each as [term, template]."""
    index = pd.factorize(sentences["term"])[0], templates.get_indexer(sentences["template"])
    shape = index[0].max() + 1, len(templates)
    sums = csr_array((sentences["rate"].to_numpy(float), index), shape)
    return sums, csr_array((np.ones(len(sentences)), index), shape)


def _resample_factors(
    statistic: Callable[..., np.ndarray], sizes: list[int], **options: Any
) -> Estimate:
    """Hold each factor of size 1 fixed, so that the other factors still give an interval."""

    def compute_statistic(*weights: np.ndarray) -> np.ndarray:
        resampled, fixed = iter(weights), np.ones((len(weights[0]), 1))
        return statistic(*(next(resampled) if size > 1 else fixed for size in sizes))

    resampled_sizes = [size for size in sizes if size > 1] or [1]
    return estimate_by_resampling(compute_statistic, resampled_sizes, **options)[0]
