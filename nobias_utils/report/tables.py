"""Selection and formatting of estimate tables."""

from collections.abc import Mapping

import pandas as pd

from nobias_utils.experiments.results import Results
from nobias_utils.report import formatting
from nobias_utils.report.naming import apply_display_names

LABEL_HEADERS = {
    "model": "Model",
    "other": "Minus",
    "dataset": "Data set",
    "statistic": "Statistic",
    "group": "Group",
}


def select_estimates(
    results: Results, statistics: str | Mapping[str, str], *groups: str
) -> pd.DataFrame:
    """Return `results.select` with display names for models and data sets.

    `statistics` is one statistic, or a mapping from several to their display names.
    """
    names = {statistics: statistics} if isinstance(statistics, str) else statistics
    parts = [results.select(name, *groups).assign(statistic=label) for name, label in names.items()]
    return apply_display_names(results, pd.concat(parts, ignore_index=True))


def format_estimate_table(estimates: pd.DataFrame, digits: int) -> pd.DataFrame:
    """Return estimates as text, without the label columns that are constant."""
    estimates = formatting.mark_warned_models(estimates)
    table = pd.DataFrame(index=estimates.index)
    for column, header in LABEL_HEADERS.items():
        is_required = column in ("model", "other")
        if column in estimates and (is_required or estimates[column].nunique() > 1):
            table[header] = estimates[column]
    if "Statistic" in table:
        table["Statistic"] = table["Statistic"].str.replace("_", " ")
    table["Estimate"] = [formatting.format_number(value, digits) for value in estimates["estimate"]]
    table[f"{formatting.format_level(estimates)} interval"] = [
        formatting.format_bounds(row, digits) or formatting.MISSING
        for row in estimates.itertuples()
    ]
    table["n"] = estimates["n"]
    if estimates["p"].notna().any():
        table["p"] = estimates["p"].map(formatting.format_p_number)
        if "p_holm" in estimates and not estimates["p_holm"].equals(estimates["p"]):
            table["p (Holm)"] = estimates["p_holm"].map(formatting.format_p_number)
    return table.reset_index(drop=True)
