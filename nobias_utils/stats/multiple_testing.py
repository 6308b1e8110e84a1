"""Correction for multiple tests."""

import numpy as np
from numpy.typing import ArrayLike


def adjust_holm(p_values: ArrayLike) -> np.ndarray:
    """Return Holm-adjusted p-values for one family. NaN stays NaN and is not counted."""
    # statsmodels' version runs the garbage collector on every call, which takes 0.1 s a family.
    adjusted = np.array(p_values, dtype=float)
    order = np.argsort(adjusted)[: np.count_nonzero(~np.isnan(adjusted))]
    scaled = adjusted[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(scaled))
    return adjusted
