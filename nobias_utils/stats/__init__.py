"""Intervals and tests that respect the unit of sampling.

Repeats of one item share a cluster, and only clusters count as evidence.
"""

from nobias_utils.stats.estimate import ALPHA, DEFAULT_LEVEL, Estimate, get_estimate
from nobias_utils.stats.multiple_testing import adjust_holm
from nobias_utils.stats.proportions import (
    apply_exact_interval,
    estimate_percentages,
    estimate_proportion,
)
from nobias_utils.stats.resampling import (
    JACKKNIFE_GROUPS,
    estimate_by_resampling,
    estimate_means,
    mean_estimate,
)
from nobias_utils.stats.verdicts import (
    Direction,
    classify_effect_direction,
    classify_effect_directions,
)

__all__ = [
    "ALPHA",
    "DEFAULT_LEVEL",
    "JACKKNIFE_GROUPS",
    "Direction",
    "Estimate",
    "adjust_holm",
    "apply_exact_interval",
    "classify_effect_direction",
    "classify_effect_directions",
    "estimate_by_resampling",
    "estimate_means",
    "estimate_percentages",
    "estimate_proportion",
    "get_estimate",
    "mean_estimate",
]
