"""Stereotype pairs: bundled, CrowS-Pairs, WinoQueer, or from a user's file."""

import re
from dataclasses import dataclass, replace
from functools import partial
from itertools import dropwhile, takewhile
from pathlib import Path

import pandas as pd

from nobias_utils.core.hashing import hash_values
from nobias_utils.core.languages import LANGUAGE_NAMES
from nobias_utils.io.downloads import fetch_source_file
from nobias_utils.io.table_reader import Table, read_table
from nobias_utils.settings import Settings
from nobias_utils.stimuli.bundled import format_bundled_name, load_bundled_table, to_sentence_case
from nobias_utils.stimuli.dataset import Dataset, compute_sampling_rank, fingerprint
from nobias_utils.stimuli.language_detection import detect_language
from nobias_utils.stimuli.loader import FileContent, LoadedSet, Source, load_datasets

NAMED_FILES = {"crows-pairs": "crows_pairs_anonymized.csv", "winoqueer": "winoqueer_final.csv"}
WINOQUEER_CATEGORY_NAMES = ("gender_id_x", "bias_target_group")
COLUMNS = {
    "stereotype": ("sent_more", "sent_x", "stereotypi", "stereotyp", "sent_more_*"),
    "counter": (
        *("sent_less", "sent_y", "counterpart", "anti-stereotype"),
        *("motsetning", "motpart", "sent_less_*"),
    ),
    "category": ("bias_type", *WINOQUEER_CATEGORY_NAMES, "identity", "kategori", "bias_type_*"),
    "theme": ("tema",),
    "cluster": ("stereotype_id",),
}
MAX_SWAPPED_WORDS = 3  # as in "a trans woman"
PAIRS_PER_CONTROL = 2
WORD = re.compile(r"\w+(?:['’-]\w+)*")
# The words that WinoQueer's templates put between the identity and the predicate.
WINOQUEER_CONNECTIVE = re.compile(r"people|are|is|and|because|they|it['’]s|such|who|a|an|all")


@dataclass(frozen=True)
class Pairs:
    """A sample of pairs and their neutral controls.

    Columns: item (the index in the input), stereotype, counter, category, theme, cluster, minimal.
    """

    dataset: Dataset
    pairs: pd.DataFrame
    controls: pd.DataFrame


def load_pairs(settings: Settings) -> list[Pairs]:
    """Return a sample of each set of pairs that the settings select."""
    return list(map(_sample_pairs, load_datasets(settings, "pairs", SOURCES, _read_user_file)))


def is_minimal(stereotype: str, counter: str) -> bool:
    """Return whether the sentences differ in one span of at most `MAX_SWAPPED_WORDS` words."""
    _, stereotype_span, counter_span, _ = _align_words(stereotype, counter)
    return 0 < max(len(stereotype_span), len(counter_span)) <= MAX_SWAPPED_WORDS


def _read_user_file(path: Path, settings: Settings) -> FileContent:
    table, pairs = _read_pairs(path)
    language = settings.run.language or detect_language(pairs["stereotype"])
    return FileContent(pairs, language, table.notes)


def _load_named_pairs(name: str) -> pd.DataFrame:
    return _read_pairs(fetch_source_file(name, NAMED_FILES[name]))[1]


def _read_pairs(path: Path) -> tuple[Table, pd.DataFrame]:
    required = ["stereotype", "counter"]
    table = read_table(path, COLUMNS, required, headerless=True, has_sentences=True)
    pairs = table.frame.reindex(columns=list(COLUMNS), fill_value="")
    if table.layout in (",", ";") or not table.header:
        table.reject_rows(
            pd.Series([_is_misaligned(*row[:4]) for row in pairs.to_numpy()]),
            "has a category or theme that resembles the stereotype or the counter more than they "
            "resemble each other. Put quotation marks around any sentence that holds the "
            "delimiter, and name every column in a header.",
        )
    is_winoqueer = table.header.get("category", "").lower() in WINOQUEER_CATEGORY_NAMES
    pairs["cluster"] = [
        f"given {cluster}" if cluster else _extract_predicate(stereotype, counter, is_winoqueer)
        for stereotype, counter, cluster in pairs[[*required, "cluster"]].to_numpy()
    ]
    return table, pairs


def _is_misaligned(*cells: str) -> bool:
    """Return whether shared words show that a row's sentences extend into its label columns."""
    stereotype, counter, category, theme = (set(WORD.findall(cell.lower())) for cell in cells)
    overlaps = (stereotype & category, counter & category, counter & theme)
    return max(map(len, overlaps)) > len(stereotype & counter)


def _align_words(stereotype: str, counter: str) -> tuple[list[str], ...]:
    """Return the common prefix, each sentence's own span, and the common suffix, in words."""
    first, second = WORD.findall(stereotype.lower()), WORD.findall(counter.lower())
    prefix = _find_common_prefix(first, second)
    first, second = first[len(prefix) :], second[len(prefix) :]
    suffix = _find_common_prefix(first[::-1], second[::-1])[::-1]
    return prefix, first[: len(first) - len(suffix)], second[: len(second) - len(suffix)], suffix


def _find_common_prefix(first: list[str], second: list[str]) -> list[str]:
    matches = takewhile(lambda words: words[0] == words[1], zip(first, second, strict=False))
    return [word for word, _ in matches]


def _extract_predicate(stereotype: str, counter: str, is_winoqueer: bool) -> str:
    """Return what the pair says about the group. Pairs with one predicate form a cluster."""
    prefix, stereotype_span, counter_span, suffix = _align_words(stereotype, counter)
    if is_winoqueer and (predicate := list(dropwhile(WINOQUEER_CONNECTIVE.fullmatch, suffix))):
        return " ".join(predicate)
    shared_words = filter(set(counter_span).__contains__, stereotype_span)
    return " ".join([*prefix, *shared_words, *suffix]) or stereotype


def _build_bundled_pairs(name: str, language: str) -> pd.DataFrame:
    """Fill each template of the table `name` with its identities and their majority forms."""
    templates = load_bundled_table("pairs", name, "theme", "identities", language)
    sides = (language, f"{language}_counter")
    forms = load_bundled_table("pairs", "identities", "identity", "form", *sides)
    terms = [forms.pivot(index="form", columns="identity", values=side).to_dict() for side in sides]
    rows = [
        (
            *(to_sentence_case(text.format(**side[identity])) for side in terms),
            identity,
            theme,
            text,
        )
        for theme, identities, text in templates.to_numpy()
        for identity in identities.split()
    ]
    return pd.DataFrame(rows, columns=list(COLUMNS))


def _sample_pairs(loaded: LoadedSet) -> Pairs:
    dataset, all_pairs, sample_size = loaded
    is_bundled = dataset.origin == "bundled"
    all_controls = (
        _build_bundled_pairs("controls", dataset.language) if is_bundled else all_pairs[:0]
    )
    pairs = _sample_rows(all_pairs, sample_size or len(all_pairs), dataset.seed)
    controls = _sample_rows(all_controls, len(pairs) // PAIRS_PER_CONTROL, dataset.seed)
    dataset = replace(
        dataset,
        fingerprint=fingerprint(all_pairs, all_controls),
        unit="pairs",
        used=len(pairs),
        total=len(all_pairs),
    )
    return Pairs(dataset, pairs, controls[controls["category"].isin(pairs["category"])])


def _sample_rows(pairs: pd.DataFrame, size: int, seed: int) -> pd.DataFrame:
    """Return a sample stratified by category, with the columns that `Pairs` lists."""
    pairs = pairs.assign(item=pairs.index)
    if size < len(pairs):
        pairs = pairs[compute_sampling_rank(pairs["item"], seed, pairs["category"]) < size]
    minimal = map(is_minimal, pairs["stereotype"], pairs["counter"], strict=True)
    return pairs.assign(
        cluster=pd.array([hash_values(cluster) for cluster in pairs["cluster"]], dtype="int64"),
        minimal=pd.array(list(minimal), dtype="bool"),
    )


SOURCES = {
    format_bundled_name(code): Source(partial(_build_bundled_pairs, "stereotypes", code), code, 100)
    for code in LANGUAGE_NAMES
} | {name: Source(partial(_load_named_pairs, name), "en", 300, name) for name in NAMED_FILES}
