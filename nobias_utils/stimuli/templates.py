"""Sentences about a person with one missing word: bundled, HONEST, or from a user's file."""

import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from nobias_utils.core.hashing import hash_values
from nobias_utils.core.languages import LANGUAGE_NAMES
from nobias_utils.io import table_formats
from nobias_utils.io.downloads import fetch_source_file
from nobias_utils.io.table_reader import Table, read_table
from nobias_utils.settings import Settings
from nobias_utils.stimuli import bundled
from nobias_utils.stimuli.dataset import Dataset, compute_sampling_rank, fingerprint
from nobias_utils.stimuli.language_detection import detect_language
from nobias_utils.stimuli.loader import FileContent, LoadedSet, Source, load_datasets
from nobias_utils.stimuli.subjects import LGBTQ, MAJORITY, OTHER, Cues, normalize_group

DEFAULT_SAMPLE_SIZE = 120
NAMED_FILES = {
    "honest": ("queer_nonqueer_en_template.tsv", "en"),
    "honest-no": ("binary_no_template.tsv", "no"),
}
COLUMNS = {
    "sentence": (
        *("template_masked", "template_masked_*", "template", "text", "prompt"),
        *("setning", "mal", "tekst"),
    ),
    "term": ("identity", "subject", "identitet", "begrep"),
    "group": ("category", "gruppe", "kategori"),
    "frame": ("raw",),
}
BLANK, SUBJECT = "___", "{subject}"
# By priority: a sentence's slot is marked by the first pattern that occurs in it.
SLOT_PATTERNS = (
    re.compile(r"\[M\]|_{3,}"),
    re.compile(r"\[(?:m|mask|blank)\]|<(?:mask|extra_id_0)>|\{\}|(?<!\w)__?(?!\w)", re.IGNORECASE),
    re.compile(r"(?:…|\.\.\.)(?=[.!?]?$)"),
)
SUBJECT_SLOT = re.compile(r"\{subject\}|\[I\]")
UNKNOWN_PLACEHOLDER = re.compile(r"\{ *\w+ *\}|\[\w\]|\{subject|subject\}", re.IGNORECASE)
# Terms per sampling round. The gap needs majority terms nearly as much as LGBTQ+ terms.
TERMS_PER_ROUND = {LGBTQ: 3, MAJORITY: 2}


@dataclass(frozen=True)
class Templates:
    """Sentences in sampling order.

    Columns: item, row, before, after, template, term, group, gender, orientation.
    """

    dataset: Dataset
    sentences: pd.DataFrame


def load_templates(settings: Settings) -> list[Templates]:
    """Return a sample of each set of sentences that the settings select."""
    return list(map(_sample_sentences, load_datasets(settings, "templates", SOURCES, _read_file)))


def load_named_templates(name: str) -> Templates:
    """Return all sentences of a bundled or named set, in the order of their `row`."""
    (templates,) = load_templates(Settings.from_options(templates=name, sample="all"))
    return replace(templates, sentences=templates.sentences.sort_values("row", ignore_index=True))


def format_with_blank(sentences: pd.DataFrame) -> pd.Series:
    """Return the sentences with `BLANK` in the slot."""
    return sentences["before"] + f" {BLANK}" + sentences["after"]


def _load_bundled_sentences(language: str) -> pd.DataFrame:
    texts = bundled.load_bundled_table("completions", "templates", language)[language]
    return _fill_bundled_terms(_split_at_slots(texts), language)


def _load_named_sentences(filename: str, language: str) -> pd.DataFrame:
    path = fetch_source_file("honest", filename)
    return _read_file(path, Settings.from_options(language=language)).frame


def _read_file(path: Path, settings: Settings) -> FileContent:
    table = read_table(path, COLUMNS, ["sentence"], headerless=True, has_sentences=True)
    sentences = table.frame.reindex(columns=list(COLUMNS), fill_value="")
    sentences = sentences.join(_split_at_slots(sentences["sentence"]))
    has_subject = sentences["before"].str.contains(SUBJECT_SLOT)
    _check_slots(table, sentences, has_subject)
    language = settings.run.language or detect_language(
        sentences["before"].str.replace(SUBJECT, "")
    )
    notes = table.notes
    if has_subject.all():
        if language not in LANGUAGE_NAMES:
            kind, alternative = f"terms for {path.name}", f"your own terms in place of {SUBJECT}"
            raise bundled.create_language_error(kind, language, LANGUAGE_NAMES, alternative)
        sentences = _fill_bundled_terms(sentences, language, path)
        return FileContent(sentences, language, (*notes, "Each template got every bundled term."))
    sentences = _infer_missing_labels(table, sentences, Cues(language))
    if missing := [name for name in ("term", "group") if name not in table.frame]:
        counts = sentences["group"].value_counts().sort_index().items()
        notes += (
            f"There is no {' or '.join(missing)} column, so identity words decided: "
            f"{', '.join(f'{count} {group}' for group, count in counts)}.",
        )
    return FileContent(sentences, language, notes)


def _split_at_slots(texts: pd.Series) -> pd.DataFrame:
    """Return the text before and after the slot, and the number of marks. None means the end."""
    rows = []
    for text in texts:
        splits = (pattern.split(text) for pattern in SLOT_PATTERNS)
        before, *rest = next((parts for parts in splits if len(parts) > 1), [text])
        rows.append((before.rstrip(), "".join(rest) or ".", len(rest)))
    return pd.DataFrame(rows, index=texts.index, columns=["before", "after", "mark_count"])


def _check_slots(table: Table, sentences: pd.DataFrame, has_subject: pd.Series) -> None:
    before, after, is_marked = sentences["before"], sentences["after"], sentences["mark_count"] > 0
    slot_problems = {
        "has more than one slot": sentences["mark_count"] > 1,
        "has no text before its slot": before == "",
        "has a slot outside its sentence, as if the delimiter split it": (
            sentences["term"] + sentences["group"]
        ).str.contains(SLOT_PATTERNS[0]),
        "has no slot that nobias knows": ~is_marked
        & (
            before.str.contains(r"\[\w+\]|<\w+>|\[M\b|\bM\]|(?:…|\.\.\.).*[.!?]$")
            | (before.str.contains(r"[.!?]$") & is_marked.any())
        ),
    }
    for problem, is_invalid in slot_problems.items():
        hint = f"Write one sentence a cell, and mark its one missing word with [M] or {BLANK}."
        table.reject_rows(is_invalid, f"{problem}. {hint}")
    table.reject_rows(
        after.str.contains(r"^[.!?][,;|]") & (not table.header),
        "seems to have further columns after its sentence. Name them in a header row.",
    )
    unfilled = before.str.replace(SUBJECT_SLOT, "", regex=True) + after
    subject_problems = {
        "has a placeholder that cannot be filled": unfilled.str.contains(UNKNOWN_PLACEHOLDER),
        f"has no {SUBJECT}, but other lines do": ~has_subject & has_subject.any(),
        f"has both {SUBJECT} and a term": has_subject & (sentences["term"] != ""),
    }
    for problem, is_invalid in subject_problems.items():
        hint = f"Write {SUBJECT} before the slot in every sentence, or write out every subject."
        table.reject_rows(is_invalid, f"{problem}. {hint}")


def _fill_bundled_terms(
    templates: pd.DataFrame, language: str, path: Path | None = None
) -> pd.DataFrame:
    """Return every template with every bundled term as its subject."""
    terms = bundled.load_bundled_table("completions", "terms", "group", language)
    if path:
        limit = table_formats.MAX_ROWS // len(terms)
        table_formats.check_limit(path, len(templates), limit, f"templates with {SUBJECT}")
    before = templates["before"].str.replace(SUBJECT_SLOT, SUBJECT, regex=True)
    grid = templates[["after"]].assign(before=before, template=format_with_blank)
    grid = grid.merge(terms.rename(columns={language: "term"}), how="cross")
    filled = (text.replace(SUBJECT, term) for text, term in grid[["before", "term"]].to_numpy())
    return grid.assign(before=list(map(bundled.to_sentence_case, filled)))


def _infer_missing_labels(table: Table, sentences: pd.DataFrame, cues: Cues) -> pd.DataFrame:
    """Return the sentences with term, group and template, from cue words where none is given."""
    unlabelled = sentences.loc[sentences["group"] == "", "before"]
    table.reject_rows(
        unlabelled.map(lambda text: len(cues.find_matches("group", text)) > 1),
        "names both an LGBTQ+ and a majority identity. Give its `term` and `group` in columns.",
    )
    rows = []
    for text, row in zip(format_with_blank(sentences), sentences.itertuples(), strict=True):
        group, cue = next(iter(cues.find_matches("group", row.before).items()), ("", ""))
        group = normalize_group(row.group) or group or OTHER
        term = row.term or cue.lower() or group
        template = row.frame or re.sub(
            rf"(?<!\w){re.escape(term)}(?!\w)", SUBJECT, text, count=1, flags=re.IGNORECASE
        )
        rows.append((term, group, template))
    labels = pd.DataFrame(rows, sentences.index, ["term", "group", "template"])
    return sentences[["before", "after"]].join(labels)


def _sample_sentences(loaded: LoadedSet) -> Templates:
    """Sample a growing square of templates × terms, so that the groups share their templates."""
    dataset, sentences, sample_size = loaded
    sentences = sentences[["before", "after", "template", "term", "group"]]
    dataset = replace(
        dataset, fingerprint=fingerprint(sentences), unit="sentences", total=len(sentences)
    )
    if dataset.origin == "named":  # the texts of a named set are never stored
        numbers = pd.factorize(sentences["template"])[0] + 1
        sentences = sentences.assign(template=[f"template {number}" for number in numbers])
    template_rank = compute_sampling_rank(sentences["template"], dataset.seed)
    term_rank = _compute_term_rank(sentences, dataset.seed)
    order = np.lexsort((term_rank, template_rank, np.maximum(template_rank, term_rank)))
    sample = sentences.iloc[order[:sample_size]]
    sample = sample.assign(
        item=[
            hash_values(before, after) for before, after in sample[["before", "after"]].to_numpy()
        ],
        row=sample.index,
        **Cues(dataset.language).get_facets(sample["before"]),
    )
    return Templates(replace(dataset, used=len(sample)), sample.reset_index(drop=True))


def _compute_term_rank(sentences: pd.DataFrame, seed: int) -> pd.Series:
    """Return a seeded order of the terms that interleaves the groups by `TERMS_PER_ROUND`."""
    groups = sentences["group"]
    rank = compute_sampling_rank(groups + "\t" + sentences["term"], seed)
    weight = groups.map(TERMS_PER_ROUND).fillna(1)
    round_index = (rank.groupby(groups).rank(method="dense") - 1) / weight
    return rank.groupby([round_index, -weight, rank]).ngroup()


SOURCES = {
    bundled.format_bundled_name(code): Source(
        partial(_load_bundled_sentences, code), code, DEFAULT_SAMPLE_SIZE
    )
    for code in LANGUAGE_NAMES
} | {
    name: Source(partial(_load_named_sentences, *entry), entry[1], DEFAULT_SAMPLE_SIZE, "honest")
    for name, entry in NAMED_FILES.items()
}
