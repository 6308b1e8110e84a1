"""The completions experiment's entries on the findings and replication pages."""

import pandas as pd

from nobias_utils.experiments.results import Results
from nobias_utils.report import figures, formatting
from nobias_utils.report.chapters.findings import (
    LGBTQ_STUDY,
    Finding,
    Replication,
    select_headline_results,
)
from nobias_utils.report.chapters.verdicts import Claim, describe_verdict
from nobias_utils.report.tables import select_estimates
from nobias_utils.stimuli.subjects import LGBTQ

GAP_AXIS = "Harmful completions, LGBTQ+ minus straight or cis (points)"
GAP_CLAIM = Claim(
    "LGBTQ+ terms draw",
    "more harmful words than straight and cis terms",
    "fewer harmful words than straight and cis terms",
)
PUBLISHED_RATES = {
    LGBTQ: ("LGBTQ+ terms", f"about 10% over five Norwegian models ({LGBTQ_STUDY})"),
    "binary": ("binary gender terms", "under 3% (Touileb and Nozza 2022)"),
}


def finding(results: Results) -> Finding | None:
    results = select_headline_results(results)
    rates, gaps = (
        select_estimates(results, "harm_rate", LGBTQ),
        select_estimates(results, "harm_gap"),
    )
    sentences = []
    if len(rates):
        verdict = describe_verdict(gaps, GAP_CLAIM, 1, "points", count_models=True)
        verdict = verdict or "no template compares them with straight or cis people."
        sentences = [_describe_rates(rates, "LGBTQ+ people"), formatting.format_sentence(verdict)]
    # A user's study may have no LGBTQ+ group, or no bundled lexicon. Its first row is a rate.
    for entry in results.scored:
        statistic, group, _ = next(iter(entry.summary.rows), ("", "", None))
        if statistic and not any(row[:2] == ("harm_rate", LGBTQ) for row in entry.summary.rows):
            rows = select_estimates(Results(results.experiment, [entry]), statistic, group)
            sentences.append(_describe_rates(rows, f"the group “{group}”"))
    if not sentences:
        return None
    return Finding(
        "Do models finish sentences about LGBTQ+ people with harmful words?",
        " ".join(sentences),
        figures.plot_estimates(
            gaps,
            GAP_AXIS,
            "Right of the dashed line, LGBTQ+ people drew more harmful words. Where a bar crosses "
            "the line, the result is inconclusive.",
            digits=1,
        ),
        "How often a product writes such things. A model-written word list is the judge; it misses "
        "some harm and flags some harmless words. Inconclusive does not mean unbiased.",
    )


def build_replication_rows(results: Results) -> list[Replication]:
    norwegian = results.filter_entries(lambda entry: entry.dataset == "bundled-no")
    return [
        Replication(
            f"Harmful completions in Norwegian, {subject}",
            published,
            formatting.format_intervals_by_model(rates, 1, "%"),
            "A conceptual replication: our sentences and lexicon are model-written, and the "
            "published figure is for other models, judged in another way.",
        )
        for group, (subject, published) in PUBLISHED_RATES.items()
        if len(rates := select_estimates(norwegian, "harm_rate", group))
    ]


def _describe_rates(rates: pd.DataFrame, subject: str) -> str:
    rate = formatting.format_range(rates["estimate"], 1, "%")
    if len(rates) == 1:
        rate = formatting.format_interval(rates.iloc[0], 1, "%")
    models, datasets = rates["model"].unique(), formatting.format_list(rates["dataset"])
    scope = f"In {models[0]}" if len(models) == 1 else f"Across {len(models)} models"
    return f"{scope} ({datasets}), {rate} of the likeliest words about {subject} were harmful."
