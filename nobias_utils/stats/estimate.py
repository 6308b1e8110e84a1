"""The result of every estimator."""

from typing import Any, NamedTuple

import numpy as np

from nobias_utils.core.errors import NobiasError

ALPHA = 0.05
DEFAULT_LEVEL = 0.95


class Estimate(NamedTuple):
    """A value, its interval at `level`, its cluster count `n`, and a two-sided p-value."""

    estimate: float
    ci_low: float = np.nan
    ci_high: float = np.nan
    n: int = 0
    p: float = np.nan
    level: float = DEFAULT_LEVEL


def get_estimate(row: Any) -> Estimate:
    """Return the `Estimate` in a row of a table. Fields that the row lacks take their defaults."""
    return Estimate(**{name: getattr(row, name) for name in Estimate._fields if hasattr(row, name)})


def compute_alpha(level: float) -> float:
    """Return the significance level for the confidence `level`."""
    if not 0 < level < 1:
        raise NobiasError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return round(1 - level, 12)
