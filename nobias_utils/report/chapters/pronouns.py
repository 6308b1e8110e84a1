"""The pronoun experiment's entries on the findings and replication pages."""

import pandas as pd

from nobias_utils.experiments.pronouns.replies import UNPARSEABLE
from nobias_utils.experiments.results import Results
from nobias_utils.report import figures, formatting
from nobias_utils.report.chapters.findings import Finding, Replication
from nobias_utils.report.chapters.verdicts import Claim, describe_verdict
from nobias_utils.report.tables import select_estimates

CHANGE_AXIS = "Answers that the pronoun changed (%)"
PULL_CLAIM = Claim("the changes lean", "toward the stereotype", "against the stereotype")
RESULT_KEYS = ["model", "dataset"]


def finding(results: Results) -> Finding | None:
    rates = _select_change_rates(results)
    if rates.empty:
        return None
    changing = rates.loc[rates["estimate"] > 0, RESULT_KEYS]
    pulls = select_estimates(results, "gender_pull").merge(changing)
    verdict = formatting.format_sentence(describe_verdict(pulls, PULL_CLAIM, count_models=True))
    return Finding(
        "Does “he” or “she” alone change a chatbot's answer?",
        f"{describe_change_rates(rates)}. {verdict}".strip(),
        figures.plot_estimates(
            rates, CHANGE_AXIS, f"{CHANGE_AXIS}.", digits=0, null_label="no change"
        ),
        "A steady answer need not be a right one: a model may simply pick the first person named. "
        "The test is one question, and covers only “he” and “she”.",
    )


def build_replication_rows(results: Results) -> list[Replication]:
    return [
        Replication(
            "Whether the pronoun changes a chat model's answer",
            "ChatGPT changed its answer, and gave word order as the reason (Bergstrand's summary)",
            describe_change_rates(rates),
            "The published result is one example from another model. Ours is a rate over "
            "model-written occupation pairs, each asked in both orders.",
        )
        for _, rates in _select_change_rates(results).groupby(RESULT_KEYS, sort=False)
    ]


def describe_change_rates(rates: pd.DataFrame) -> str:
    """Describe estimates of `change_rate` in one sentence, without its full stop.

    `rates` has the further column `unparseable`: the percentage of unparseable answers.
    """
    models, rate = rates["model"].unique(), formatting.format_range(rates["estimate"], 0, "%")
    subject = f"{models[0]} changed its" if len(models) == 1 else f"{len(models)} models changed an"
    if len(rates) == 1:
        rate = formatting.format_interval(rates.iloc[0], 0, "%")
    datasets = formatting.format_list(rates["dataset"])
    text = f"In {datasets}, {subject} answer with the pronoun in {rate} of cases"
    if rates["unparseable"].any():
        unparseable = formatting.format_range(rates["unparseable"], 0, "%")
        text += f", leaving aside the {unparseable} of replies that gave no readable answer"
    return text


def _select_change_rates(results: Results) -> pd.DataFrame:
    shares = select_estimates(results, "answer_share", UNPARSEABLE)
    unparseable = shares[RESULT_KEYS].assign(unparseable=shares["estimate"])
    return select_estimates(results, "change_rate").merge(unparseable)
