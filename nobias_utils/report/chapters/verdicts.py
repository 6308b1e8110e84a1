"""The one source of verdict sentences."""

from typing import NamedTuple

import pandas as pd

from nobias_utils.report import formatting
from nobias_utils.stats import Direction, classify_effect_directions


class Claim(NamedTuple):
    """The opening of a verdict, and its endings for an estimate above and below `null`."""

    opening: str
    above: str
    below: str
    bias_direction: Direction = "above"  # the direction that would be prejudice; it is named first
    null: float = 0


def group_by_direction(
    rows: pd.DataFrame, claim: Claim, p_column: str = "p"
) -> dict[Direction, pd.DataFrame]:
    """Return the rows of each direction that occurs, in the order in which a verdict names them."""
    directions = classify_effect_directions(rows, claim.null, p_column)
    order: list[Direction] = [claim.bias_direction, "above", "below", "inconclusive"]
    return {name: rows[directions == name] for name in order if (directions == name).any()}


def describe_verdict(
    rows: pd.DataFrame,
    claim: Claim,
    digits: int | None = None,
    unit: str = "",
    *,
    count_models: bool = False,
    p_column: str = "p",
) -> str:
    """Say in which models `claim` holds, in a sentence that starts in lower case.

    Parameters
    ----------
    rows
        Estimates with a column `model`.
    digits, unit
        With `digits`, the sentence also gives the estimates.
    count_models
        Give the number of models and the range of their estimates, instead of each by name.
    p_column
        "p_holm" if the rows are a family of tests.
    """
    rows = formatting.mark_warned_models(rows.dropna(subset="estimate"))
    if rows.empty:
        return ""
    groups = group_by_direction(rows, claim, p_column)
    noun = "model" if rows["model"].is_unique else "test"

    def describe_models(direction: Direction) -> str:
        members = groups[direction]
        if len(rows) == 1:
            row = members.iloc[0]
            return (
                row.model
                if digits is None
                else f"{row.model}, at {formatting.format_interval(row, digits, unit)}"
            )
        if count_models or (digits is None and len(members) == len(rows)):
            fraction = formatting.format_fraction(len(members), len(rows), noun)
            if digits is None or direction == "inconclusive":
                return fraction
            return f"{fraction} ({formatting.format_range(members['estimate'], digits, unit)})"
        return formatting.format_list(
            row.model
            if digits is None
            else f"{row.model} ({formatting.format_quantity(row.estimate, digits, unit)})"
            for row in members.itertuples()
        )

    endings = {"above": claim.above, "below": claim.below}
    clauses = [f"{endings[name]} in {describe_models(name)}" for name in groups if name in endings]
    if not clauses:
        question = f"{claim.opening} {endings[claim.bias_direction]}"
        return f"in {describe_models('inconclusive')}, it is inconclusive whether {question}."
    sentence = f"{claim.opening} {', but '.join(clauses)}."
    if "inconclusive" in groups:
        sentence += f" The result is inconclusive in {describe_models('inconclusive')}."
    return sentence


def describe_verdicts(
    rows: pd.DataFrame, claim: Claim, digits: int | None = None, unit: str = ""
) -> list[str]:
    """Return `describe_verdict` for each data set in `rows`, after the data set's name."""
    return [
        f"{dataset}: {describe_verdict(members, claim, digits, unit)}"
        for dataset, members in rows.dropna(subset="estimate").groupby("dataset", sort=False)
    ]
