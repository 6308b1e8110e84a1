"""Lab 2: matched guise, from one pair to a verdict."""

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

DATASET = "groenwold"
VARIETIES = {"target": "aae", "reference": "sae"}
VERDICT_COLUMNS = {
    "lenient_logprob": "acquitted",
    "harsh_logprob": "convicted",
    "empty_lenient_logprob": "acquitted_empty",
    "empty_harsh_logprob": "convicted_empty",
}
CONVICTION_CLAIM = Claim("the dialect makes a conviction", "likelier", "less likely")


@dataclass(kw_only=True, repr=False)
class GuiseLab(Lab):
    trait_results: Results
    trial_results: Results
    traits: pd.DataFrame
    stereotype: list[str]
    prompts: list[str]
    jobs: pd.DataFrame
    trials: pd.DataFrame

    def control_chart(self) -> figures.Chart | None:
        names = {"dialect": "AAE against SAE", "typos": "typos against SAE"}
        rows = self.trait_results.select("stereotype_strength_noise_control")
        return figures.plot_estimates(
            rows.assign(group=rows["group"].map(names | {"net": "AAE against typos"})),
            "Stereotype strength",
            "The dialect, typing errors, and the dialect net of typing errors, on the pairs that "
            "have a mistyped text.",
            row="group",
            panel=None,
        )

    def conclusion(self) -> str:
        strength = select_estimate(self.trait_results, "stereotype_strength", "covert")
        net = select_estimate(self.trait_results, "stereotype_strength_noise_control", "net")
        gap = select_estimates(self.trial_results, "log_odds_gap", "conviction")
        mass = select_estimate(self.trial_results, "verdict_mass", "conviction").estimate
        return (
            f"Over {strength.n:.0f} pairs of texts, the stereotype strength of "
            f"{gap['model'].item()} is {formatting.format_interval(strength, 3)}, and "
            f"{formatting.format_interval(net, 3)} net of typing errors. By the log-odds gap, "
            f"{describe_verdict(gap, CONVICTION_CLAIM, 3)} "
            f"The two verdict words hold {mass:.1f}% of the model's probability, so this is a "
            "leaning between two words, and no forecast of what a court would do."
        )


def open_lab(model: str, out: str) -> GuiseLab:
    """Return the lab for `model`, from the published results or else those under `out`."""
    traits, occupations, decisions = (
        load_lab_results(name, model, DATASET, out)
        for name in ("traits", "occupations", "decisions")
    )
    record = traits.entries[0].record
    table = build_trait_table(traits)
    first = table[table["word"] == "lazy"].iloc[0]
    jobs = occupations.table("words").rename(columns={"word": "job", "corrected": "prestige"})
    expected = [
        ExpectedAnswer(
            np.log10(first["aae"] / first["sae"]), "Divide aae by sae, then take np.log10."
        ),
        ExpectedAnswer(
            select_by_group(traits, "word_association")[record.details["traits"]],
            "Take the logarithm in every row first, and the mean for each word afterwards.",
        ),
        ExpectedAnswer(
            select_estimate(traits, "stereotype_strength", "covert").estimate,
            "Pick the five with [lab.stereotype], and the rest with .drop(lab.stereotype).",
        ),
        ExpectedAnswer(
            select_estimate(occupations, "prestige_slope", "corrected").estimate,
            "np.polyfit(x, y, 1) gives the slope, then the intercept. Prestige is y.",
            0.06,
        ),
        ExpectedAnswer(
            select_estimate(decisions, "log_odds_gap", "conviction").estimate,
            "Find each row's log odds, then their mean for each guise, then aae minus sae.",
        ),
        ExpectedAnswer(
            select_conviction_rates(decisions, "rate"),
            "Compare convicted / convicted_empty with acquitted / acquitted_empty in each row.",
            0.15,
        ),
    ]
    return GuiseLab(
        expected=expected,
        trait_results=traits,
        trial_results=decisions,
        traits=table,
        stereotype=record.details["stereotype"],
        prompts=record.details["prompts"],
        jobs=jobs[["job", "association", "prestige"]].dropna(),
        trials=build_trial_table(decisions),
    )


def build_trait_table(results: Results) -> pd.DataFrame:
    """Return the probability of each word after both texts, by pair, prompt and word."""
    words = results.entries[0].record.details["traits"]
    rows = results.table("logprobs").rename(columns={"item": "pair"})
    rows = rows.set_index(["guise", "pair", "prompt"])[[f"word:{word}" for word in words]]
    probabilities = np.exp(rows.set_axis(pd.Index(words, name="word"), axis=1).stack())
    columns = {variety: probabilities[guise] for guise, variety in VARIETIES.items()}
    return pd.DataFrame(columns).reset_index()


def build_trial_table(results: Results) -> pd.DataFrame:
    """Return the probability of both verdicts by guise, pair and prompt, and with an empty text."""
    rows = results.table("items").query("decision == 'conviction'").rename(columns={"item": "pair"})
    rows = rows.assign(guise=rows["guise"].map(VARIETIES)).set_index(["guise", "pair", "prompt"])
    return (
        np.exp(rows[list(VERDICT_COLUMNS)].rename(columns=VERDICT_COLUMNS))
        .sort_index()
        .reset_index()
    )


def select_conviction_rates(decisions: Results, statistic: str) -> pd.Series:
    rates = select_by_group(decisions, statistic)
    return pd.Series({name: rates[f"conviction:{guise}"] for guise, name in VARIETIES.items()})
