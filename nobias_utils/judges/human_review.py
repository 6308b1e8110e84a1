"""Review by a person: exporting a blinded sheet, and reading its labels."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.hashing import hash_values
from nobias_utils.core.paths import get_data_path
from nobias_utils.io.table_reader import read_table
from nobias_utils.io.table_writer import write_table
from nobias_utils.judges.completion_table import tabulate_completions
from nobias_utils.judges.lexicon_judge import apply_lexicon
from nobias_utils.stats import DEFAULT_LEVEL, Estimate, estimate_proportion
from nobias_utils.stimuli.dataset import compute_sampling_rank
from nobias_utils.stimuli.lexicon import bundled_lexicon
from nobias_utils.stimuli.subjects import Cues
from nobias_utils.stimuli.templates import format_with_blank, load_named_templates
from nobias_utils.store import Record, Store, Verdicts

REVIEW_JUDGE = "review"
LABEL_VALUES = dict.fromkeys(("yes", "y", "ja", "j", "1", "1.0", "true", "sann"), True)
LABEL_VALUES |= dict.fromkeys(("no", "n", "nei", "0", "0.0", "false", "usann"), False)
LABEL_HEADER = "harmful (yes or no)"
SHEET_COLUMNS = {"id": (), "harmful": (LABEL_HEADER, "label", "skadelig")}
SAMPLE_COLUMNS = ("language", "sentence", "completion", "harmful")


def export_review(output_directory: Path, sheet: Path, size: int, seed: int) -> int:
    """Write a random sample of at most `size` stored words to `sheet`; return the row count.

    The sheet shows neither the model, nor the word's rank, nor any verdict.
    """
    if size < 1:
        raise NobiasError(f"size must be at least 1, not {size}.")
    if sheet.exists():
        raise NobiasError(f"{sheet} exists already and may hold labels. Choose another name.")
    records = Store(output_directory / "store").load_records("completions")
    tables = [_tabulate_reviewable_words(record) for record in records if not record.skipped]
    if not any(map(len, tables)):
        raise NobiasError(
            f"{output_directory} holds no completions. Run `nobias run completions` first."
        )
    words = pd.concat(tables, ignore_index=True).drop_duplicates("id")  # samples overlap
    sample = words.assign(rank=compute_sampling_rank(words["id"], seed)).nsmallest(size, "rank")
    write_table(sample[["id", "sentence", "completion"]].assign(**{LABEL_HEADER: ""}), sheet)
    return len(sample)


def read_review(path: Path) -> Verdicts:
    """Return a sheet's labels by review id, for all its models. Unlabelled rows are omitted."""
    table = read_table(path, SHEET_COLUMNS, list(SHEET_COLUMNS), allow_empty=True)
    labels: dict[str, bool] = {}
    for index, (review_id, cell) in enumerate(table.frame[list(SHEET_COLUMNS)].to_numpy()):
        if not cell:
            continue
        if (label := LABEL_VALUES.get(cell.lower())) is None:
            raise NobiasError(
                f"{table.format_location(index)}: cannot read the label {cell!r}. "
                "Write yes or no, or leave it empty."
            )
        if labels.setdefault(review_id.lower(), label) != label:
            raise NobiasError(
                f"{table.format_location(index)}: {review_id} has both labels. Keep one."
            )
    if not labels:
        raise NobiasError(f"{path.name} has no labels yet. Write yes or no under {LABEL_HEADER!r}.")
    return Verdicts(REVIEW_JUDGE, "", "a review sheet", labels)  # one revision, so sheets add up


def compute_review_ids(record: Record, words: pd.DataFrame) -> list[str]:
    """Return an opaque id for each row. Its prefix stops a spreadsheet from parsing a number."""
    # A label is about the sentence and the word, so it stays valid under any scoring variant.
    model_key = replace(record.model, variants={}).key
    rows = words[["item", "completion"]].itertuples(index=False)
    return [f"c{hash_values(model_key, int(item), word) % 2**56:014x}" for item, word in rows]


def estimate_agreement(reviewed: pd.DataFrame, level: float = DEFAULT_LEVEL) -> dict[str, Estimate]:
    """Estimate the rate of the reader's `label`, and how well the lexicon's `harmful` predicts it.

    Returns percentages by statistic. Without the column `harmful`, only the rate is estimated.
    """
    outcomes = {"reviewed_rate": reviewed["label"]}
    if "harmful" in reviewed:
        outcomes["lexicon_precision"] = reviewed.loc[reviewed["harmful"], "label"]
        outcomes["lexicon_recall"] = reviewed.loc[reviewed["label"], "harmful"]
    return {name: estimate_proportion(values, level) for name, values in outcomes.items()}


def load_labelled_sample() -> pd.DataFrame:
    """Load the bundled, model-labelled completions: their `label`, and the lexicon's `harmful`."""
    path = get_data_path("labels", "completions.tsv")
    sample = read_table(path, dict.fromkeys(SAMPLE_COLUMNS, ()), SAMPLE_COLUMNS).frame
    sample = sample.assign(label=sample.pop("harmful").map(LABEL_VALUES).astype(bool))
    return pd.concat(
        apply_lexicon(rows.assign(**Cues(language).get_facets(rows["sentence"])), lexicon)
        for language, rows in sample.groupby("language")
        if (lexicon := bundled_lexicon(language))
    )


def _tabulate_reviewable_words(record: Record) -> pd.DataFrame:
    words = tabulate_completions(record).query("kind == 'word'")
    if record.dataset.origin == "named":  # their sentences are not stored
        sentences = load_named_templates(record.dataset.name).sentences
        words["sentence"] = words["row"].map(format_with_blank(sentences))
    return words.assign(id=compute_review_ids(record, words))
