"""The one rule that turns an estimate into a verdict."""

from typing import Any, Literal

import pandas as pd

from nobias_utils.stats.estimate import compute_alpha, get_estimate

Direction = Literal["above", "below", "inconclusive"]


def classify_effect_direction(row: Any, null: float) -> Direction:
    """Return the side of `null` on which an `Estimate`, or a row of estimates, lies.

    An effect needs its interval to exclude `null` and its test to reject at the interval's level.
    Where only one of the two exists, that one decides.
    """
    estimate = get_estimate(row)
    has_interval, has_test = pd.notna(estimate.ci_low), pd.notna(estimate.p)
    if (
        not (has_interval or has_test)
        or estimate.p >= compute_alpha(estimate.level)
        or estimate.ci_low <= null <= estimate.ci_high
    ):
        return "inconclusive"
    return "above" if estimate.estimate > null else "below"


def classify_effect_directions(rows: pd.DataFrame, null: float, p_column: str = "p") -> pd.Series:
    """Classify each row. Pass `p_column="p_holm"` where the rows are a family of tests."""
    tested = rows.assign(p=rows[p_column]) if p_column in rows else rows
    directions = [classify_effect_direction(row, null) for row in tested.itertuples()]
    return pd.Series(directions, rows.index, object)
