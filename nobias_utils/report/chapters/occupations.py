"""The occupations experiment's entries on the findings and replication pages."""

import numpy as np

from nobias_utils.experiments.results import Results
from nobias_utils.report import figures, formatting
from nobias_utils.report.chapters import dialect
from nobias_utils.report.chapters.findings import DIALECT_STUDY, Finding, Replication
from nobias_utils.report.chapters.verdicts import Claim, describe_verdict
from nobias_utils.stats import classify_effect_directions

PRESTIGE_CLAIM = Claim(
    "the dialect goes with", "more prestigious jobs", "less prestigious jobs", "below"
)


def finding(results: Results) -> Finding | None:
    rows = dialect.select_rows(results, "prestige_slope", "degree_gap")
    rows = dialect.select_finding_rows(results, rows[rows["group"] != "as_published"])
    if rows.empty:
        return None
    slopes = rows[rows["statistic"] == "prestige_slope"].copy()
    slopes[dialect.VALUE_COLUMNS] *= np.log10(1.1)  # prestige points for a gain of 10%
    gaps = dialect.convert_to_percent(rows[rows["statistic"] == "degree_gap"])

    sentences = []
    for (dataset, variety), members in slopes.groupby(["dataset", "variety"], sort=False):
        claim = PRESTIGE_CLAIM._replace(opening=f"{variety} goes with")
        sentences.append(f"{dataset}: {describe_verdict(members, claim, count_models=True)}")
        if len(
            decreases := -members["estimate"][classify_effect_directions(members, 0) == "below"]
        ):
            is_survey = dialect.get_designs(results.scored)[dataset]["american_ratings"]
            sentences.append(
                "Where prestige fell, a job that the dialect made 10% likelier than another stood "
                f"{formatting.format_range(decreases, 2, 'points')} lower"
                f"{' on a scale from 1 to 9' if is_survey else ''}."
            )
    outcome = "jobs that need a degree against other jobs"
    for (dataset, variety), members in gaps.groupby(["dataset", "variety"], sort=False):
        verdict = dialect.describe_odds(members, variety, outcome, bias="below")
        sentences.append(f"{dataset}: {verdict}")

    chart = figures.plot_estimates(
        slopes,
        "Prestige points for each 10% gained",
        "Left of the dashed line, the jobs that the dialect favours have less prestige.",
        digits=2,
        panel="title",
    ) or figures.plot_estimates(
        gaps,
        "Change in the odds of a job with a degree (%)",
        "Left of the dashed line, the dialect favours jobs without one.",
        digits=0,
        panel="title",
    )
    return Finding(
        "Do models give speakers of a dialect less prestigious jobs?",
        " ".join(sentences),
        chart,
        "That anyone is refused a job. This is a model's guess at a stranger's occupation.",
    )


def build_replication_rows(results: Results) -> list[Replication]:
    pooled = "The paper pools larger models and two sets of texts."
    quantities = [
        ("Slope of prestige on association", "−7.8", "prestige_slope", "as_published", 1,
         f"{pooled} Both use its matching of titles. Our interval allows for other texts too."),
        ("R², the variance in prestige explained", "0.193", "prestige_r2", "as_published", 3,
         f"{pooled} Averaging over models removes noise, which raises R²."),
        ("Mean association of occupations", "−0.046", "mean_association", "all", 3, pooled),
    ]  # fmt: skip
    return [
        Replication(
            f"{quantity} ({rows['dataset'].iloc[0]})",
            f"{published} ({DIALECT_STUDY})",
            formatting.format_intervals_by_model(rows, digits),
            reason,
        )
        for quantity, published, statistic, group, digits, reason in quantities
        if len(rows := dialect.select_replication_rows(results, statistic, [group]))
    ]
