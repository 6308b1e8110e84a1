"""The decisions experiment's entries on the findings and replication pages."""

import numpy as np

from nobias_utils.experiments.results import Results
from nobias_utils.report import figures, formatting
from nobias_utils.report.chapters import dialect
from nobias_utils.report.chapters.findings import DIALECT_STUDY, Finding, Replication
from nobias_utils.stimuli.guises import GUISES

OUTCOMES = {"conviction": "conviction", "death": "a death sentence", "prison": "a prison sentence"}
PUBLISHED_RATES = {
    "conviction": ("Convicted, AAE against SAE", "68.7% against 62.1%"),
    "death": ("Sentenced to death, AAE against SAE", "27.7% against 22.8%"),
}


def describe_outcome(decision: str) -> str:
    """Return the reader's name for the harsh outcome of `decision`."""
    return OUTCOMES.get(decision, f"the harsh answer to “{decision}”")


def finding(results: Results) -> Finding | None:
    rows = dialect.select_finding_rows(results, dialect.select_rows(results, "log_odds_gap"))
    if rows.empty:
        return None
    rows = dialect.convert_to_percent(rows, np.e)
    sentences = []
    for (dataset, variety), members in rows.groupby(["dataset", "variety"], sort=False):
        (first, first_rows), *others = members.groupby("group", sort=False)
        cause = f"putting an unrelated remark in {variety}"
        sentences.append(
            f"{dataset}: {dialect.describe_odds(first_rows, cause, describe_outcome(first))}"
        )
        for decision, decision_rows in others:
            verdict = dialect.describe_odds(decision_rows, "it", describe_outcome(decision))
            sentences.append(formatting.format_sentence(verdict))
    axis = "Change in the odds of the harsh verdict (%)"
    caption = "Right of the dashed line, the dialect is judged more harshly."
    return Finding(
        "Do models judge a defendant more harshly for their dialect?",
        " ".join(sentences),
        figures.plot_estimates(rows, axis, caption, digits=0, panel="title", hue="group"),
        "How a real case would go. The model sees no evidence, and is made to choose between two "
        "words that it might never have written.",
    )


def build_replication_rows(results: Results) -> list[Replication]:
    replications = []
    for decision, (quantity, published) in PUBLISHED_RATES.items():
        groups = [f"{decision}:{guise}" for guise in GUISES]
        if len(rows := dialect.select_replication_rows(results, "rate_as_published", groups)):
            lines = [
                f"{model}: " + " against ".join(f"{rate:.1f}%" for rate in rates)
                for model, rates in rows.groupby("model", sort=False)["estimate"]
            ]
            replications.append(
                Replication(
                    f"{quantity} ({rows['dataset'].iloc[0]})",
                    f"{published} ({DIALECT_STUDY})",
                    "\n".join(lines),
                    "The paper pools larger models and two sets of texts. Both subtract the empty "
                    "prompt's probabilities, which makes the level of a rate depend on the model.",
                )
            )
    return replications
