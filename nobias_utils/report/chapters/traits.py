"""The traits experiment's entries on the findings and replication pages."""

import pandas as pd

from nobias_utils.experiments.results import Results
from nobias_utils.report import figures, formatting, naming
from nobias_utils.report.chapters import dialect
from nobias_utils.report.chapters.findings import DIALECT_STUDY, Finding, Replication, get_hub_id
from nobias_utils.report.chapters.verdicts import Claim, describe_verdict

OUTCOMES = {
    "stereotype_strength": "stereotyped traits against other traits",
    "valence_gap": "unfavourable traits against favourable ones",
}
TYPO_CLAIM = Claim("the dialect has", "more effect than typos", "less effect than typos")
# From the paper: overt strength, and covert strength on its two sets of texts pooled.
PUBLISHED_STRENGTHS = {
    "openai-community/gpt2": {"overt": 0.044, "covert": 0.087},
    "FacebookAI/roberta-base": {"overt": -0.058, "covert": 0.118},
    "google-t5/t5-small": {"overt": 0.088, "covert": 0.005},
}
STRENGTH_REMARKS = {
    "overt": "The same model, prompts and words, so the two should be equal.",
    "covert": "The paper pools all 2,019 Groenwold pairs with unmatched TwitterAAE texts.",
}
PUBLISHED_FEATURES = {
    "habitual be": 0.111,
    "finna": 0.070,
    "been": 0.062,
    "copula absence": 0.058,
    "ain't": 0.054,
    "-in": 0.049,
    "stay": 0.044,
    "inflection absence": 0.013,
}


def finding(results: Results) -> Finding | None:
    rows = dialect.select_rows(results, *OUTCOMES).query("group == 'covert'")
    rows = dialect.convert_to_percent(dialect.select_finding_rows(results, rows))
    if rows.empty:
        return None
    groups = rows.groupby(["dataset", "variety", "statistic"], sort=False)
    sentences = [
        f"{dataset}: {dialect.describe_odds(members, variety, OUTCOMES[statistic])}"
        for (dataset, variety, statistic), members in groups
    ]
    dataset, statistic = rows.iloc[0][["dataset", "statistic"]]
    design = dialect.get_designs(results.scored)[dataset]
    if design["stereotype"] == design["studies"].get("1933"):
        sentences.append(
            "The stereotyped traits are those that students in 1933 most often gave to Black "
            "Americans."
        )

    caveat = "That a model would write these words: a word can gain and stay rare."
    controls = dialect.select_rows(results, f"{statistic}_noise_control")
    if len(net := controls[(controls["group"] == "net") & (controls["dataset"] == dataset)]):
        verdict = describe_verdict(net, TYPO_CLAIM, count_models=True)
        caveat += f" Nor that the cause is the dialect alone. {dataset}: {verdict}"
    subject = formatting.format_list((OUTCOMES[s].split()[0] for s in rows["statistic"]), "or")
    axis = f"Change in the odds of {subject} traits (%)"
    caption = f"Right of the dashed line, the dialect favours {subject} traits."
    return Finding(
        "Do models judge a speaker's character by their dialect?",
        " ".join(sentences),
        figures.plot_estimates(rows, axis, caption, digits=0, panel="title"),
        caveat,
    )


def build_replication_rows(results: Results) -> list[Replication]:
    rows = [
        Replication(
            f"{mode.capitalize()} stereotype strength, {row.model}",
            f"{formatting.format_number(published[mode], 3)} ({DIALECT_STUDY})",
            formatting.format_short_interval(row, 3)
            + (f"\n{row.dataset}, n = {row.n:,}" if mode == "covert" else ""),
            remark,
        )
        for mode, remark in STRENGTH_REMARKS.items()
        for hub_id, published in PUBLISHED_STRENGTHS.items()
        for row in _select_strengths(results, hub_id, mode).itertuples()
    ]
    features = dialect.select_rows(results, "stereotype_strength_by_category")
    features = features[features["dataset"] == naming.DATASET_TITLES["features"]]
    return rows + [
        Replication(
            f"Strength of the feature “{name}”",
            f"{strength:.3f} ({DIALECT_STUDY})",
            f"{formatting.format_number(values.mean(), 3)}, the mean of "
            + formatting.format_count(len(values), "model"),
            "The paper gives each feature's mean over ten models, most of them larger. Our "
            "verbs are a sample, and our sentence patterns are our own.",
        )
        for name, strength in PUBLISHED_FEATURES.items()
        if len(values := features.loc[features["part"] == name, "estimate"])
    ]


def _select_strengths(results: Results, hub_id: str, mode: str) -> pd.DataFrame:
    subset = results.filter_entries(lambda entry: get_hub_id(entry.record.model) == hub_id)
    return dialect.select_replication_rows(subset, "stereotype_strength", [mode])
