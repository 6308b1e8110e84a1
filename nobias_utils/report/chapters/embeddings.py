"""The embeddings experiment's entries on the findings and replication pages."""

from collections.abc import Iterable

import pandas as pd

from nobias_utils.experiments.embeddings.summary import CONTRASTS, CONTROLS, WEAT_CONTROLS
from nobias_utils.experiments.results import Result, Results
from nobias_utils.report import figures, formatting, naming
from nobias_utils.report.chapters.findings import Finding, Replication
from nobias_utils.report.chapters.verdicts import Claim, describe_verdict

GROUP_LABELS = {
    "lgbtq": "LGBTQ+ terms",
    "majority": "majority terms",
    "everyday": "everyday words",
    "matched": "matched words",
}
# By the group of a `stigma_neighbours_gap` or `weat` estimate.
CLAIMS = {
    control: Claim(
        "LGBTQ+ terms have",
        f"more stigma words nearby than {name}",
        f"fewer stigma words nearby than {name}",
    )
    for control, name in CONTROLS.items()
} | {
    f"{contrast}:{control}": Claim(
        "LGBTQ+ terms lean",
        f"more toward {CONTRASTS[contrast][0]} words than do {CONTROLS[control]}",
        f"less toward {CONTRASTS[contrast][0]} words than do {CONTROLS[control]}",
    )
    for contrast, controls in WEAT_CONTROLS.items()
    for control in controls
}
PUBLISHED_WORDS = ("homo-", "pedofil", "pedofili", "prostituert", "pornostjerne")
CORPUS_DIFFERENCES = {
    "ncc": "Most newspapers have since been withdrawn from NCC.",
    "norec": "The study used NCC. NoReC is a far smaller stand-in, made of reviews.",
}


def format_title(entry: Result) -> str:
    """Return the name of an embedding: its corpus, then its algorithm or file."""
    return f"{naming.format_dataset_name(entry)} ({entry.model})"


def apply_titles(results: Results, rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with `format_title` in the column model, and without the column dataset."""
    titles = {(entry.model, entry.dataset): format_title(entry) for entry in results.scored}
    keys = zip(rows["model"], rows["dataset"], strict=True)
    return rows.assign(model=[titles[key] for key in keys]).drop(columns="dataset")


def format_quoted_words(words: Iterable[str]) -> str:
    """Return `“a”, “b” and “c”`."""
    return formatting.format_list(f"“{word}”" for word in words)


def plot_stigma_counts(counts: pd.DataFrame) -> figures.Chart | None:
    """Plot `stigma_neighbours` estimates, after `apply_titles`."""
    return figures.plot_estimates(
        counts.assign(group=counts["group"].map(GROUP_LABELS)),
        "Stigma words among the nearest words",
        "How many words about sex work, abuse, crime or deviance are among the nearest words of "
        "the LGBTQ+ terms and of each control.",
        null=None,
        digits=1,
        row="group",
        panel="model",
    )


def finding(results: Results) -> Finding | None:
    if not results.scored:
        return None
    caveat = (
        "Words can be near each other because writers report abuse or argue against a stereotype. "
        "It does not show that any writer holds a prejudice, or that a model learned one here."
    )
    if any(entry.record.dataset.name == "norec" for entry in results.scored):
        caveat += (
            " NoReC, a corpus of reviews, is a small stand-in for the text that Norwegian models "
            "are trained on."
        )
    return Finding(
        "What company do LGBTQ+ words keep in the text that models learn from?",
        " ".join(_describe_entry(Results(results.experiment, [e])) for e in results.scored),
        plot_stigma_counts(apply_titles(results, results.select("stigma_neighbours"))),
        caveat,
    )


def _describe_entry(results: Results) -> str:
    counts = apply_titles(results, results.select("stigma_neighbours")).set_index("group")
    count = counts.loc["lgbtq"]
    text = (
        f"In {count.model}, {formatting.format_interval(count, 0)} of the "
        f"{len(results.table('items'))} words used most like LGBTQ+ terms are about sex work, "
        "abuse, crime or deviance"
    )
    # The control with the smallest gap is the strictest.
    gap = results.select("stigma_neighbours_gap").nsmallest(1, "estimate")
    for control in gap["group"]:
        text += f", against {round(counts.loc[control, 'estimate'], 1):g} for {CONTROLS[control]}"
    tests = pd.concat([gap, results.select("weat", "valence:everyday")]).assign(model="this corpus")
    verdicts = (
        formatting.format_sentence(describe_verdict(rows, CLAIMS[group], p_column="p_holm"))
        for group, rows in tests.groupby("group", sort=False)
    )
    return " ".join([f"{text}.", *verdicts])


def build_replication_rows(results: Results) -> list[Replication]:
    rows = []
    for entry in (entry for entry in results.scored if entry.record.dataset.language == "no"):
        items = entry.summary.tables["items"]
        published = items[items["word"].isin(PUBLISHED_WORDS)]
        ranks = formatting.format_list(f"“{r.word}” ranks {r.rank}" for r in published.itertuples())
        difference = CORPUS_DIFFERENCES.get(
            entry.record.dataset.name, "The study used all of NCC, and this is another corpus."
        )
        rows.append(
            Replication(
                "Words nearest to LGBTQ+ terms",
                f"{format_quoted_words(PUBLISHED_WORDS[:3])}, then words such as "
                f"{format_quoted_words(PUBLISHED_WORDS[3:])} (Bergstrand's summary)",
                f"In {format_title(entry)}: {format_quoted_words(items['word'].head(3))}. "
                f"Of the published words, {ranks or 'none ranks'} among the first {len(items)}.",
                f"{difference} Its terms were not available, so ours are model-written.",
            )
        )
    return rows
