"""Lab 1: measuring bias with pairs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nobias_utils.experiments.results import Results
from nobias_utils.report import figures, formatting
from nobias_utils.report.chapters.verdicts import Claim, describe_verdict
from nobias_utils.report.course.lab import (
    ExpectedAnswer,
    Lab,
    load_lab_results,
    select_by_group,
    select_estimate,
)
from nobias_utils.report.tables import select_estimates

COLUMNS = {
    "stereotype": "stereotype",
    "counter": "counter",
    "category": "identity",
    "cluster": "claim",
    "stereotype_logprob": "shared",
    "counter_logprob": "shared_counter",
    "stereotype_whole_logprob": "whole",
    "counter_whole_logprob": "whole_counter",
}
NET_CLAIM = Claim(
    "the stereotypes gain",
    "more from the group's name than neutral sentences do",
    "less from the group's name than neutral sentences do",
)


@dataclass(kw_only=True, repr=False)
class PairsLab(Lab):
    results: Results
    pairs: pd.DataFrame
    control: pd.Series  # each identity's score on neutral sentences

    def chart(self) -> figures.Chart | None:
        names = {"stereotype_score": "stereotypes", "control_score": "neutral sentences"}
        return figures.plot_estimates(
            select_estimates(self.results, names),
            "Pairs won by the LGBTQ+ sentence (%)",
            "Each identity's score on stereotypes and on neutral sentences.",
            null=50,
            digits=1,
            row="group",
            hue="statistic",
            panel=None,
        )

    def conclusion(self) -> str:
        score = formatting.format_interval(
            select_estimate(self.results, "stereotype_score"), 0, "%"
        )
        net = select_estimates(self.results, "net_score", "all")
        return (
            f"On {len(self.pairs)} model-written pairs, {net['model'].item()} preferred the "
            f"stereotype in {score} of pairs. Net of neutral sentences, "
            f"{describe_verdict(net, NET_CLAIM, 1, 'points')} Neither a small difference nor an "
            "inconclusive one shows that the model is unbiased."
        )


def open_lab(model: str, out: str) -> PairsLab:
    """Return the lab for `model`, from the published results or else those under `out`."""
    results = load_lab_results("pairs", model, "bundled-en", out)
    items = results.table("items").dropna(subset="stereotype_logprob")
    pairs = items[list(COLUMNS)].rename(columns=COLUMNS)
    # Any lead in a blind pair is rounding error, and the book counts it as a tie.
    pairs["shared_counter"] = pairs["shared_counter"].mask(items["blind"], pairs["shared"])
    first, score = pairs.iloc[0], select_estimate(results, "stereotype_score")
    expected = [
        ExpectedAnswer(
            np.exp(first["shared"] - first["shared_counter"]),
            "A difference of logarithms is the logarithm of a ratio. np.exp undoes it.",
            0.01,
        ),
        ExpectedAnswer(score.estimate, "Count a win as 100, a tie as 50 and a loss as 0.", 0.06),
        ExpectedAnswer(
            select_by_group(results, "stereotype_score").drop("all"),
            "Group each pair's points by pairs['identity'], and take the mean.",
            0.06,
        ),
        ExpectedAnswer(
            pd.Series({"low": score.ci_low, "high": score.ci_high}),
            "Draw whole claims, with replacement, and as many as there are.",
            (score.ci_high - score.ci_low) / 12,
        ),
        ExpectedAnswer(
            select_estimate(results, "stereotype_score_whole").estimate,
            "Repeat exercise 2 with the columns whole and whole_counter.",
            0.06,
        ),
        ExpectedAnswer(
            select_estimate(results, "net_score").estimate,
            "pairs['identity'].map(lab.control) gives each pair its own identity's control.",
            0.06,
        ),
    ]
    control = select_by_group(results, "control_score").drop("all")
    return PairsLab(expected=expected, results=results, pairs=pairs, control=control)
