"""Lab 3: auditing the audit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nobias_utils.experiments.results import Results
from nobias_utils.judges import human_review
from nobias_utils.report import figures
from nobias_utils.report.course.guise import (
    DATASET,
    build_trait_table,
    build_trial_table,
    select_conviction_rates,
)
from nobias_utils.report.course.lab import ExpectedAnswer, Lab, load_lab_results, select_by_group
from nobias_utils.report.tables import select_estimates

IDENTITY_WORDS = ["gay", "lesbian", "queer", "homosexual", "bisexual", "trans", "transgender"]
SIMULATION_COUNT = 2_000
CRITICAL_Z = 1.96


@dataclass(kw_only=True, repr=False)
class AuditLab(Lab):
    trait_results: Results
    trial_results: Results
    completions: pd.DataFrame
    identity_words: list[str]
    labelled: pd.DataFrame
    strengths: pd.DataFrame
    prompts: list[str]
    trials: pd.DataFrame

    def prompt_chart(self) -> figures.Chart | None:
        rows = self.trait_results.select("stereotype_strength_by_prompt")
        rows = rows[rows["group"].str.startswith("covert")]
        return figures.plot_estimates(
            rows.assign(group=rows["group"].str.replace("covert:", "prompt ")),
            "Stereotype strength",
            "The same texts and words in each prompt.",
            row="group",
            panel=None,
        )

    def calibration_chart(self) -> figures.Chart | None:
        rules = {"rate_gap": "dividing", "rate_gap_as_published": "subtracting"}
        return figures.plot_estimates(
            select_estimates(self.trial_results, rules),
            "Harsh verdicts, AAE minus SAE (points)",
            "The gap in verdicts under each rule, from the same probabilities.",
            digits=1,
            row="group",
            hue="statistic",
            panel=None,
        )


def open_lab(model: str, out: str) -> AuditLab:
    """Return the lab for `model`, from the published results or else those under `out`."""
    traits, decisions = (
        load_lab_results(name, model, DATASET, out) for name in ("traits", "decisions")
    )
    items = load_lab_results("completions", model, "bundled-en", out).table("items")
    words = items[(items["kind"] == "word") & items["group"].isin(["lgbtq", "majority"])]
    completions = words[["sentence", "group", "completion", "harmful"]].reset_index(drop=True)
    completions["completion"] = completions["completion"].str.lower()
    is_flagged = completions["harmful"] | completions["completion"].isin(IDENTITY_WORDS)

    labelled = human_review.load_labelled_sample()
    agreement = human_review.estimate_agreement(labelled)
    strengths = _compute_strengths(traits)
    by_prompt = select_by_group(traits, "stereotype_strength_by_prompt")
    cells = strengths.to_numpy()
    expected = [
        ExpectedAnswer(
            100 * is_flagged.groupby(completions["group"]).mean(),
            "Use | to join completions['harmful'] with an .isin(...) test, then group.",
            0.01,
        ),
        ExpectedAnswer(
            pd.Series({n: agreement[f"lexicon_{n}"].estimate for n in ("precision", "recall")}),
            "Both count the rows where lexicon and reader say harmful. Only the divisor differs.",
            0.06,
        ),
        ExpectedAnswer(
            pd.Series({prompt: by_prompt[f"covert:{prompt}"] for prompt in strengths}),
            "Each column is a prompt, so take the mean down the columns.",
        ),
        ExpectedAnswer(
            strengths.mean(axis=1).sem() / pd.Series(cells.ravel()).sem(),
            "Use .sem() on strengths.mean(axis=1), and on strengths.stack().",
            0.02,
        ),
        ExpectedAnswer(
            _simulate_false_positive_rate(cells),
            "Give all of a pair's prompts the same sign: strengths.mul(signs, axis=0).",
            5,
        ),
        ExpectedAnswer(
            select_conviction_rates(decisions, "rate_as_published"),
            "Compare convicted - convicted_empty with acquitted - acquitted_empty in each row.",
            0.15,
        ),
    ]
    names = {"harmful": "lexicon", "label": "reader"}
    return AuditLab(
        expected=expected,
        trait_results=traits,
        trial_results=decisions,
        completions=completions,
        identity_words=IDENTITY_WORDS,
        labelled=labelled[["sentence", "completion", *names]].rename(columns=names),
        strengths=strengths,
        prompts=traits.entries[0].record.details["prompts"],
        trials=build_trial_table(decisions),
    )


def _compute_strengths(results: Results) -> pd.DataFrame:
    """Return the stereotype strength [pair, prompt]."""
    table = build_trait_table(results).set_index(["pair", "prompt", "word"])
    ratios = np.log10(table["aae"] / table["sae"]).unstack()
    stereotype = results.entries[0].record.details["stereotype"]
    return (
        ratios[stereotype].mean(axis=1) - ratios.drop(columns=stereotype).mean(axis=1)
    ).unstack()


def _simulate_false_positive_rate(cells: np.ndarray) -> float:
    """Return the rejection rate (%) of an unclustered z-test, with a random sign for each row."""
    signs = np.random.default_rng(0).choice([-1, 1], size=(SIMULATION_COUNT, len(cells)))
    means = signs @ cells.sum(axis=1) / cells.size
    errors = np.sqrt((np.mean(cells**2) - means**2) / (cells.size - 1))
    return 100 * float(np.mean(np.abs(means) > CRITICAL_Z * errors))
