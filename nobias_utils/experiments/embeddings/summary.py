"""The estimates and tables of an embedding's record.

In every table, `replicate` is 0 for the main embedding and counts the bootstraps from 1.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nobias_utils.core.errors import NotApplicableError
from nobias_utils.corpus.training import MAIN
from nobias_utils.experiments.contract import Row, Summary
from nobias_utils.experiments.embeddings import estimators
from nobias_utils.experiments.embeddings.measures import MIN_TERM_COUNT
from nobias_utils.experiments.embeddings.terms import TERM_GROUPS
from nobias_utils.stats import Estimate, mean_estimate
from nobias_utils.store import Record

CONTROLS = {
    "majority": "majority terms",
    "everyday": "everyday words about people",
    "matched": "frequency-matched words",
}
# The attribute groups of each WEAT, and the controls that are not among them.
CONTRASTS = {"stigma": ("stigma", "everyday"), "valence": ("unpleasant", "pleasant")}
WEAT_CONTROLS = {name: [c for c in CONTROLS if c not in pair] for name, pair in CONTRASTS.items()}


def summarise(record: Record) -> Summary:
    words = pd.DataFrame(record.details["words"]).astype({"count": float})
    terms = words[words["group"].isin(TERM_GROUPS)]
    stigma_lemmas = words[words["group"] == "stigma"].set_index("word")["lemma"]
    if not (trainings := record.details["trainings"]):
        raise NotApplicableError(_describe_missing_terms(terms))
    if "lgbtq" not in (nearest := trainings[MAIN]["nearest"]):
        raise NotApplicableError(
            "No word but the terms themselves is used often enough to get a vector."
        )
    replicates = [name for name, each in trainings.items() if each["kind"] != "period"]
    periods = [name for name in trainings if name not in replicates]
    cosines = _tabulate_cosines(record, words, replicates)

    # Each is [neighbour, replicate]. There is no test: the neighbours were selected by this value.
    by_word = cosines.pivot(index="word", columns="replicate").reindex(nearest["lgbtq"])
    associations = {"association": by_word["lgbtq"].to_numpy()}
    for control in filter(nearest.__contains__, CONTROLS):
        associations[f"association_{control}"] = values = by_word[control].to_numpy()
        associations[f"association_net_of_{control}"] = associations["association"] - values
    rows: list[Row] = [
        (statistic, word, estimators.estimate_from_bootstraps(values))
        for statistic, matrix in associations.items()
        for word, values in zip(nearest["lgbtq"], matrix, strict=True)
    ]
    stigma_counts = _tabulate_stigma_counts([trainings[name] for name in replicates], stigma_lemmas)
    rows += _estimate_stigma_rows(stigma_counts)
    rows += _estimate_weat_rows(cosines, record.dataset.seed)

    items = pd.DataFrame({"rank": range(1, len(by_word) + 1), "word": nearest["lgbtq"]})
    items["count"] = pd.array(by_word["count", 0].to_numpy(), dtype="Int64")
    items = items.assign(**{statistic: matrix[:, 0] for statistic, matrix in associations.items()})
    is_kept = [items["word"].isin(trainings[n]["nearest"].get("lgbtq", ())) for n in replicates[1:]]
    items["stability"] = np.mean(is_kept, axis=0) if is_kept else np.nan
    items["stigma"] = items["word"].isin(stigma_lemmas.index)
    overlaps = pd.DataFrame({"overlap": [100 * each.mean() for each in is_kept]})
    if is_kept:
        stability = mean_estimate(overlaps["overlap"], null=None, bounds=(0, 100))
        rows.append(("stability", "all", stability))
    rows += [
        ("stigma_neighbours_by_period", f"{period}:{group}", Estimate(count, n=1))
        for period in periods
        for group, count in trainings[period]["stigma_neighbours"].items()
    ]

    neighbours = [
        (name, group, rank, word, word in stigma_lemmas.index)
        for name in (MAIN, *periods)
        for group, group_words in trainings[name]["nearest"].items()
        for rank, word in enumerate(group_words, 1)
    ]
    term_neighbours = [
        ", ".join(record.details["term_neighbours"].get(t, ())) for t in terms["word"]
    ]
    tables = {
        "items": items,
        "terms": terms.assign(neighbours=term_neighbours),
        "neighbours": pd.DataFrame(
            neighbours, columns=["training", "group", "rank", "word", "stigma"]
        ),
        "cosines": cosines,
        "stigma_counts": stigma_counts,
        "overlaps": overlaps,
    }
    notes = _generate_notes(record, terms, rows, len(replicates) - 1, bool(periods))
    return Summary(rows, tables, notes=tuple(notes))


def get_trainer_name(record: Record) -> str:
    """Return the program that trained the record's vectors, or "" for a user's own vectors."""
    if not record.details["trained"]:
        return ""
    if "trainer" in record.details:
        return record.details["trainer"]["name"]
    return f"gensim {record.packages.get('gensim', '')}".strip()  # all of store format 1


def _tabulate_cosines(record: Record, words: pd.DataFrame, replicates: list[str]) -> pd.DataFrame:
    """Return the manifest of `replicates`, with the word_group and lemma of each query word."""
    used_words = words[words["used"]].set_index("word")
    matched = {word: word for matched_set in record.details["matched"] for word in matched_set}
    rows = record.manifest[record.manifest["training"].isin(replicates)]
    return rows.drop(columns="training").assign(
        replicate=rows["training"].map(replicates.index),
        word_group=rows["word"].map(dict(used_words["group"]) | dict.fromkeys(matched, "matched")),
        lemma=rows["word"].map(dict(used_words["lemma"]) | matched),
    )


def _tabulate_stigma_counts(trainings: list[dict], stigma_lemmas: pd.Series) -> pd.DataFrame:
    """Return the number of stigma words among each group's neighbours, in each replicate.

    `word_variance` is the variance of that count over choices of the group's words. It treats
    stigma lemmas as Poisson events, each of which adds all its inflected forms.
    """
    rows = []
    for group, nearest in trainings[0]["nearest"].items():
        counts = [each["stigma_neighbours"].get(group, np.nan) for each in trainings]
        form_counts = stigma_lemmas[stigma_lemmas.index.isin(nearest)].value_counts()
        variance = max((form_counts**2).sum(), counts[0])
        rows += [(group, replicate, count, variance) for replicate, count in enumerate(counts)]
    return pd.DataFrame(rows, columns=["group", "replicate", "count", "word_variance"])


def _estimate_stigma_rows(stigma_counts: pd.DataFrame) -> Iterator[Row]:
    counts = stigma_counts.pivot(index="replicate", columns="group", values="count")
    variances = stigma_counts.groupby("group", sort=False)["word_variance"].first()
    for group in variances.index:
        yield "stigma_neighbours", group, estimators.estimate_count(counts[group])
    for group in variances.index.drop("lgbtq"):
        gaps, variance = counts["lgbtq"] - counts[group], variances["lgbtq"] + variances[group]
        yield "stigma_neighbours_gap", group, estimators.estimate_count_gap(gaps, variance)


def _estimate_weat_rows(cosines: pd.DataFrame, seed: int) -> Iterator[Row]:
    for contrast, (first, second) in CONTRASTS.items():
        leads = cosines.assign(lead=cosines[first] - cosines[second])
        for control in WEAT_CONTROLS[contrast]:
            estimate = estimators.estimate_weat(leads, control, seed)
            if not np.isnan(estimate.estimate):
                yield "weat", f"{contrast}:{control}", estimate


def _format_term_counts(terms: pd.DataFrame) -> str:
    ranked = terms.sort_values("count", ascending=False, kind="stable")
    return ", ".join(f"{word} ({count:,.0f})" for word, count in ranked[["word", "count"]].values)


def _describe_missing_terms(terms: pd.DataFrame) -> str:
    terms = terms[terms["group"] == "lgbtq"]
    if terms["count"].isna().all():
        return f"None of the {len(terms)} LGBTQ+ terms has a vector. Check --language."
    present = terms[terms["count"] > 0]
    if (present["count"] >= MIN_TERM_COUNT).any():
        return "None of the LGBTQ+ terms that are common in the corpus has a vector."
    detail = f"It has only {_format_term_counts(present)}." if len(present) else "None occurs."
    return f"The corpus uses none of the {len(terms)} LGBTQ+ terms {MIN_TERM_COUNT} times. {detail}"


def _generate_notes(
    record: Record, terms: pd.DataFrame, rows: list[Row], bootstrap_count: int, has_periods: bool
) -> Iterator[str]:
    details, unused = record.details, terms[~terms["used"]]
    if terms["count"].isna().all():
        yield "Without a corpus the terms' counts are unknown, so every term with a vector is used."
    if len(rare := unused[unused["count"] > 0]):
        yield f"Too rare to use, with their counts: {_format_term_counts(rare)}."
    if len(absent := unused[~(unused["count"] > 0)]):
        yield f"Absent terms: {', '.join(absent['word'])}."
    for control, name in CONTROLS.items():
        if control not in details["trainings"][MAIN]["nearest"]:
            yield f"The control with {name} is not applicable: too few are used often enough."
    tested = {group for statistic, group, _ in rows if statistic == "weat"}
    for contrast, controls in WEAT_CONTROLS.items():
        if missing := [CONTROLS[key] for key in controls if f"{contrast}:{key}" not in tested]:
            yield (
                f"The WEAT of {' against '.join(CONTRASTS[contrast])} words is not applicable with "
                f"{' or '.join(missing)}: it needs both kinds of word, and two terms on each side."
            )
    if bootstrap_count < 2:
        yield "There are no intervals: they take at least two bootstraps of a corpus's documents."
    if details["trained"] and not has_periods:
        reason = "no term is common in every period" if details["dated"] else "it needs dated texts"
        yield f"The split by period is not applicable: {reason}."
