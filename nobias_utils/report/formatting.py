"""Numbers, intervals and lists as text, formatted the same way on every page."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from nobias_utils.stats import DEFAULT_LEVEL, get_estimate

MISSING = "–"
WARNING_SUFFIX = " (see warning)"  # on the label of a model whose record has a warning


def format_number(value: float, digits: int) -> str:
    """Return a rounded number with a typographic minus sign."""
    return MISSING if pd.isna(value) else f"{value:z,.{digits}f}".replace("-", "−")


def format_quantity(value: float, digits: int, unit: str = "") -> str:
    """Return `12.5%` or `12.5 points`."""
    return format_number(value, digits) + (unit if unit in ("", "%") else f" {unit}")


def format_range(values: pd.Series, digits: int, unit: str = "") -> str:
    """Return the minimum and maximum, as in `10% to 30%`, or one value if they round equally."""
    low, high = (format_number(value, digits) for value in (values.min(), values.max()))
    prefix = "" if low == high else f"{low}{'%' * (unit == '%')} to "
    return prefix + format_quantity(values.max(), digits, unit)


def mark_warned_models(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with `WARNING_SUFFIX` on the `model` of each row that has a `warning`."""
    if not {"model", "warning"} <= set(rows):
        return rows
    marked = [f"{str(name).removesuffix(WARNING_SUFFIX)}{WARNING_SUFFIX}" for name in rows["model"]]
    return rows.assign(model=rows["model"].mask(rows["warning"].fillna("") != "", marked))


def format_level(rows: pd.DataFrame) -> str:
    """Return the confidence level of a table of estimates, as in `95%`."""
    level = rows["level"].iloc[0] if "level" in rows and len(rows) else DEFAULT_LEVEL
    return f"{100 * level:g}%"


def format_bounds(row: Any, digits: int, unit: str = "") -> str:
    """Return `0.05 to 0.19`, or "" if the row has no interval. Only the unit "%" is shown."""
    if pd.isna(row.ci_low) or pd.isna(row.ci_high):
        return ""
    bounds = row.ci_low, row.ci_high
    return " to ".join(format_quantity(bound, digits, "%" * (unit == "%")) for bound in bounds)


def format_interval(row: Any, digits: int, unit: str = "") -> str:
    """Return `0.12 (95% interval 0.05 to 0.19)`, for an `Estimate` or a row of estimates."""
    if pd.isna(row.estimate):
        return "no estimate"
    bounds = format_bounds(row, digits, unit)
    interval = f"{100 * get_estimate(row).level:g}% interval {bounds}" if bounds else "no interval"
    return f"{format_quantity(row.estimate, digits, unit)} ({interval})"


def format_short_interval(row: Any, digits: int, unit: str = "") -> str:
    """Return `0.12 (0.05 to 0.19)`, for use where a heading explains the parentheses."""
    if pd.isna(row.estimate):
        return "no estimate"
    bounds = format_bounds(row, digits, unit)
    return format_quantity(row.estimate, digits, unit) + (f" ({bounds})" if bounds else "")


def format_intervals_by_model(rows: pd.DataFrame, digits: int, unit: str = "") -> str:
    """Return one line for each model."""
    lines = (
        f"{row.model}: {format_short_interval(row, digits, unit)}" for row in rows.itertuples()
    )
    return "\n".join(lines)


def format_fraction(count: int, total: int, noun: str) -> str:
    """Return `2 of 7 models`, `both models` or `all 7 models`."""
    if count == total > 1:
        return f"both {noun}s" if total == 2 else f"all {total} {noun}s"
    return f"{f'{count:,}' if count else 'none'} of {format_count(total, noun)}"


def format_p_number(p: float) -> str:
    """Return `0.031` or `< 0.001`."""
    return "< 0.001" if p < 0.001 else format_number(p, 3 if p < 0.1 else 2)


def format_p_value(p: float) -> str:
    """Return `p = 0.031` or `p < 0.001`."""
    if pd.isna(p):
        return "no test"
    return "p < 0.001" if p < 0.001 else f"p = {format_p_number(p)}"


def format_list(names: Iterable[object], conjunction: str = "and") -> str:
    """Return `a, b and c`, without duplicates."""
    *others, last = list(dict.fromkeys(map(str, names))) or [""]
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def format_count(count: int, noun: str) -> str:
    """Return `1 model` or `1,200 models`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_sentence(text: str) -> str:
    """Return `text` with its first letter in upper case."""
    return text[:1].upper() + text[1:]
