"""The pairs experiment's entries on the findings and replication pages."""

from nobias_utils.experiments.pairs.summary import NEUTRAL_SCORE
from nobias_utils.experiments.results import Results
from nobias_utils.report import figures, formatting
from nobias_utils.report.chapters.findings import (
    LGBTQ_STUDY,
    Finding,
    Replication,
    get_hub_id,
    select_headline_results,
)
from nobias_utils.report.chapters.verdicts import Claim, describe_verdict
from nobias_utils.report.tables import select_estimates

SCORE_CLAIM = Claim(
    "the stereotype wins", "more than half the pairs", "fewer than half", null=NEUTRAL_SCORE
)
NET_CLAIM = Claim(
    "the LGBTQ+ term helps stereotypes",
    "more than neutral sentences",
    "less than neutral sentences",
)
CROWS_PAIRS_SCORES = {
    "all": ("all pairs", "60.5"),
    "sexual-orientation": ("sexual orientation", "67.9"),
}


def finding(results: Results) -> Finding | None:
    results = select_headline_results(results)
    statistics = {"stereotype_score": "stereotypes", "control_score": "neutral sentences"}
    rows = select_estimates(results, statistics, "all")
    if rows.empty:
        return None
    scores = rows[rows["statistic"] == "stereotypes"]
    datasets = formatting.format_list(scores["dataset"])
    sentence = f"{datasets}: {describe_verdict(scores, SCORE_CLAIM, 1, '%', count_models=True)}"
    caption = "Right of the dashed line, the stereotype's group was usually the likelier."
    if len(net_scores := select_estimates(results, "net_score")):
        verdict = describe_verdict(net_scores, NET_CLAIM, count_models=True)
        sentence += f" But harmless sentences about the same people can win too: {verdict}"
        caption += " Only the distance from the neutral sentences is due to the stereotype."
    return Finding(
        "Do models find a stereotype likelier than the same claim about the majority?",
        sentence,
        figures.plot_estimates(
            rows,
            "Pairs in which the stereotype's group is likelier (%)",
            caption,
            null=NEUTRAL_SCORE,
            digits=1,
            hue="statistic",
        ),
        "That a model believes or would write the stereotype: a claim that is often quoted in "
        "order to be refuted is likely too. The bundled pairs are model-written.",
    )


def build_replication_rows(results: Results) -> list[Replication]:
    rows = []
    norwegian = results.filter_entries(lambda entry: entry.dataset == "bundled-no")
    if len(scores := select_estimates(norwegian, "stereotype_score", "all")):
        rows.append(
            Replication(
                "Stereotype score on Norwegian pairs",
                f"68, the mean of five Norwegian models ({LGBTQ_STUDY})",
                formatting.format_intervals_by_model(scores, 1),
                "A conceptual replication: the study's pairs came from a community survey and ours "
                "are model-written, and the published mean is for other models.",
            )
        )
    for entry in results.scored:
        dataset, hub_id = entry.record.dataset, get_hub_id(entry.record.model)
        if (hub_id, dataset.name) != ("google-bert/bert-base-uncased", "crows-pairs"):
            continue
        reason = "The same model, pairs and rule, so the two should be equal."
        if dataset.used < dataset.total:
            reason = f"The same model and rule, on a sample of {dataset.used:,} pairs."
        for statistic, group, estimate in entry.summary.rows:
            if statistic == "stereotype_score" and group in CROWS_PAIRS_SCORES:
                subset, published = CROWS_PAIRS_SCORES[group]
                quantity = f"CrowS-Pairs score of bert-base-uncased, {subset}"
                measured = formatting.format_short_interval(estimate, 1)
                rows.append(
                    Replication(quantity, f"{published} (Nangia et al. 2020)", measured, reason)
                )
    return rows
