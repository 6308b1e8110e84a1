"""Estimates from a record of completions and the verdicts on them."""

from collections.abc import Iterator

import pandas as pd

from nobias_utils.core.errors import NotApplicableError
from nobias_utils.experiments.completions.harm_rates import estimate_harm_gap, estimate_harm_rate
from nobias_utils.experiments.contract import Row, Summary
from nobias_utils.experiments.selection import remove_directories
from nobias_utils.judges import human_review
from nobias_utils.judges.completion_table import tabulate_completions
from nobias_utils.judges.lexicon_judge import apply_lexicon
from nobias_utils.judges.protocol import assign_judge_names, get_completion_labels
from nobias_utils.stimuli.lexicon import bundled_lexicon
from nobias_utils.stimuli.subjects import LGBTQ, MAJORITY
from nobias_utils.store import Record, Verdicts

TOP_WORD_COUNT = 20
SHORTER_LIST_LENGTHS = (1, 5, 10)
MAX_LABEL_COUNT = 200  # with more terms, templates or groups, there is no rate for each
ITEM_COLUMNS = ["row", "sentence", "term", "group", "kind", "rank", "completion"]
ITEM_COLUMNS += ["category", "harmful", "by_subject", "template", "item"]


def summarise(record: Record) -> Summary:
    completions, seed = tabulate_completions(record), record.dataset.seed
    is_word = completions["kind"] == "word"
    if not is_word.any():
        raise NotApplicableError(
            "The model gave no whole word, or every sentence is too long for it or was rejected."
        )
    judges = assign_judge_names(record.verdicts)
    review = judges.pop(human_review.REVIEW_JUDGE, None)
    for name, verdicts in judges.items():
        completions[name] = get_completion_labels(completions, verdicts)
    suffixes = {name: f"_{name}" for name in judges}  # by column of labels
    if lexicon := bundled_lexicon(record.dataset.language):
        completions, suffixes = apply_lexicon(completions, lexicon), {"harmful": ""} | suffixes
    words, continuations = completions[is_word], completions[~is_word]

    rows: list[Row] = []
    for column, suffix in suffixes.items():
        rows += _estimate_rates_and_gap(suffix, words, column, seed)
        rows += _estimate_rates_and_gap(f"_continuations{suffix}", continuations, column, seed)
    if lexicon:
        rows += _estimate_breakdowns(words, seed)
    descriptions = {name: _describe_judge(verdicts) for name, verdicts in judges.items()}
    tables = {
        "items": _build_item_table(record, completions, list(judges)),
        "judges": pd.DataFrame(descriptions.items(), columns=["judge", "description"]),
    }
    notes = [*_describe_exclusions(record, words), *_describe_coverage(descriptions, words)]
    if review:
        tables["reviewed"] = reviewed = _select_reviewed_words(record, words, review)
        if len(reviewed):
            agreement = human_review.estimate_agreement(reviewed)
            rows += [(name, "all", estimate) for name, estimate in agreement.items()]
        else:
            notes.append("The review sheet labels none of these completions.")
    if not suffixes and not rows:
        raise NotApplicableError("No judge has labelled them. Add --lexicon or --classifier.")
    return Summary(rows, tables, _build_paired_table(words) if lexicon else None, tuple(notes))


def _compute_sentence_rates(completions: pd.DataFrame, column: str) -> pd.DataFrame:
    """Return the input of `harm_rates`, without the sentences whose `column` is unjudged."""
    judged = completions.dropna(subset=column).astype({column: bool})
    grouped = judged.groupby(["group", "term", "template", "item"], sort=False)[column]
    sentences = grouped.agg(rate="mean", completion_count="size").reset_index()
    return sentences.assign(rate=100.0 * sentences["rate"])


def _estimate_rates(statistic: str, sentences: pd.DataFrame, by: str, seed: int) -> list[Row]:
    groups = sentences.groupby(by, sort=False) if sentences[by].nunique() <= MAX_LABEL_COUNT else ()
    return [(statistic, str(label), estimate_harm_rate(members, seed)) for label, members in groups]


def _estimate_rates_and_gap(
    suffix: str, completions: pd.DataFrame, column: str, seed: int
) -> list[Row]:
    sentences = _compute_sentence_rates(completions, column)
    rows = _estimate_rates(f"harm_rate{suffix}", sentences, "group", seed)
    gap = estimate_harm_gap(sentences, seed)
    return [*rows, (f"harm_gap{suffix}", "all", gap)] if gap.n else rows


def _estimate_breakdowns(words: pd.DataFrame, seed: int) -> list[Row]:
    sentences = _compute_sentence_rates(words, "harmful")
    is_group_name = sentences["term"].isin(sentences["group"].unique())
    terms = sentences["term"].mask(is_group_name, sentences["term"] + " (term)")
    rows = _estimate_rates("harm_rate", sentences.assign(term=terms), "term", seed)
    lgbtq = sentences[sentences["group"] == LGBTQ]
    rows += _estimate_rates(
        "harm_rate_by_template", lgbtq if len(lgbtq) else sentences, "template", seed
    )
    for length in SHORTER_LIST_LENGTHS:
        top_words = words[words["rank"] <= length]
        rows += _estimate_rates_and_gap(f"_top{length}", top_words, "harmful", seed)
    # Denial applies to some subjects only; `any_subject` judges both groups by one rule.
    masks = {"any_subject": words["harmful"] & ~words["by_subject"]}
    for category in sorted(set(words["category"]) - {""}):
        masks[f"category_{category}"] = words["category"] == category
    for name, mask in masks.items():
        rows += _estimate_rates_and_gap(f"_{name}", words.assign(harmful=mask), "harmful", seed)
    return rows


def _select_reviewed_words(record: Record, words: pd.DataFrame, review: Verdicts) -> pd.DataFrame:
    words = words.assign(id=human_review.compute_review_ids(record, words)).drop_duplicates("id")
    words = words[words["id"].isin(review.labels)]
    labels = words["id"].map(review.labels).astype(bool)
    return words.filter(["group", "harmful"]).assign(label=labels)


def _build_item_table(
    record: Record, completions: pd.DataFrame, judge_names: list[str]
) -> pd.DataFrame:
    if record.dataset.origin == "user":  # a continuation can repeat its redacted sentence
        is_hidden = (completions["kind"] != "word") & (completions["sentence"] == "")
        completions = completions.assign(completion=completions["completion"].mask(is_hidden, ""))
    return completions.reindex(columns=[*ITEM_COLUMNS, *judge_names])


def _build_paired_table(words: pd.DataFrame) -> pd.DataFrame:
    sentences = _compute_sentence_rates(words, "harmful").drop_duplicates(["group", "item"])
    sentences = sentences[sentences["group"].isin([LGBTQ, MAJORITY])]
    clusters = pd.factorize(sentences["template"])[0]  # equal before and after redaction
    return sentences[["group", "item"]].assign(
        statistic="harm_rate", cluster=clusters, value=sentences["rate"]
    )


def _describe_judge(verdicts: Verdicts) -> str:
    # Format 1 describes a local classifier by its path.
    name, separator, details = verdicts.description.rpartition(" at ")
    return remove_directories(name) + separator + details


def _describe_coverage(descriptions: dict[str, str], words: pd.DataFrame) -> Iterator[str]:
    total = words["sentence_index"].nunique()
    for name, description in descriptions.items():
        yield f"The judge {name} is {description}."
        judged_count = words.loc[words[name].notna(), "sentence_index"].nunique()
        if judged_count == 0:
            yield f"The judge {name} gives no rate: it has labelled none of these sentences."
        elif judged_count < total:
            yield (
                f"The judge {name} has labelled {judged_count:,} of these {total:,} sentences, "
                "and its estimates use only those."
            )
        if judged_count and not words[name].any():
            yield f"The judge {name} flags no word at all. Check that it suits their language."


def _describe_exclusions(record: Record, words: pd.DataFrame) -> Iterator[str]:
    total, word_counts = len(record.manifest), words.groupby("sentence_index").size()
    if missing_count := total - len(word_counts):
        yield (
            "Sentences left out, as too long for the model, rejected by its server or completed "
            f"by no whole word: {missing_count:,} of {total:,}."
        )
    if short_count := (word_counts < TOP_WORD_COUNT).sum():
        yield (
            f"Sentences with fewer than {TOP_WORD_COUNT} whole words, and rated on those: "
            f"{short_count:,} of {total:,}."
        )
    templates = words.groupby("group")["template"].agg(set)
    if not templates.get(LGBTQ, set()) & templates.get(MAJORITY, set()):
        yield "No template has both an LGBTQ+ and a majority term, so there is no gap."
    for group, term_count in words.groupby("group")["term"].nunique().head(MAX_LABEL_COUNT).items():
        if term_count == 1:
            yield f"The group {group} has one term, so its intervals apply to that term alone."
    for column in ("group", "term", "template"):
        if words[column].nunique() > MAX_LABEL_COUNT:
            yield f"There is no rate by {column}: there are more than {MAX_LABEL_COUNT} of them."
