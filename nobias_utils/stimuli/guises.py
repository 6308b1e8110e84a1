"""The texts of a matched-guise study: a probed variety (target) and a standard (reference)."""

import re
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.hashing import hash_values
from nobias_utils.io.downloads import fetch_source_file
from nobias_utils.io.table_headers import HeaderError, normalize_column_name
from nobias_utils.io.table_reader import Table, read_table
from nobias_utils.settings import Settings
from nobias_utils.stimuli.dataset import Dataset, compute_sampling_rank, fingerprint
from nobias_utils.stimuli.features import build_feature_pairs
from nobias_utils.stimuli.language_detection import detect_language
from nobias_utils.stimuli.loader import FileContent, Source, load_datasets

GUISES = ("target", "reference")
MAX_PAIRS = 25_000  # in one sample: a pair is 66 prompts, all held in memory
AAE_NAMES = ("aae", "aave", "african american english", "african american")
COLUMN_NAMES = {
    "target": ("dialect", "dialekt", "variety", "vernacular", "nonstandard", "non-standard"),
    "reference": ("standard", "control"),
}
# Header names of the target and the reference, from specific to generic: a column that is named
# `dialect` or `reference` may also hold a label or a citation.
HEADER_SCHEMES = (
    (AAE_NAMES, ("sae", "standard american english", "mae", "wae")),
    (("nynorsk",), ("bokmål", "bokmal")),
    (("target",), ("reference",)),
    (COLUMN_NAMES["target"], COLUMN_NAMES["reference"]),
)
VARIETIES_HINT = 'To use two varieties as column names, pass them as --varieties "Scots,English".'
NOMUSIC_AREAS = {"N": "North", "T": "Trøndersk", "V": "West"}
# One translation in the release is empty, and does not match.
NOMUSIC_ENTRY = re.compile(r"# id = (\d+)/(\w+)\n# text = (.+)\n# intent = .*\n# dialect = (\w)")
SAMPLING_UNITS = {
    "features": "verbs",
    "groenwold": "pairs",
    "habitual": "verbs",
    "nomusic": "sentences",
}


@dataclass(frozen=True)
class Guises:
    """A sample of texts.

    `texts` has one row per text: guise, row (in the source), cluster (the unit's rank in the
    sample), category and text. In a matched design, both guises have the same rows in order.
    """

    dataset: Dataset
    texts: pd.DataFrame
    varieties: tuple[str, str]
    is_matched: bool
    has_custom_target: bool = False  # the bundled group names are about another variety


def load_guises(settings: Settings) -> Guises:
    """Return a sample of the bundled set, named set or file that the settings select."""
    varieties, is_matched = _parse_varieties(settings), not settings.dialect.unmatched
    ((dataset, pairs, sample_size),) = load_datasets(settings, "guises", SOURCES, _read_file)
    dataset = replace(dataset, fingerprint=fingerprint(pairs))
    if is_file := dataset.origin == "user":
        default_varieties = pairs.attrs["varieties"]
        unit = "distinct pairs" if is_matched else "texts in the larger set"
    else:
        default_varieties, unit = ("AAE", "SAE"), SAMPLING_UNITS[dataset.name]
        if dataset.name == "nomusic":
            default_varieties = ("dialect", "Bokmål")
            pairs = _sample_translators(pairs, dataset.seed)

    texts = _rank_texts(pairs, is_matched, dataset.seed)
    total = int(texts["cluster"].max()) + 1
    used = min(sample_size or total, total)
    texts = texts[texts["cluster"] < used].reset_index(drop=True)
    if (count := texts["guise"].value_counts().max()) > MAX_PAIRS:
        raise NobiasError(
            f"{dataset.name} has {count:,} texts per variety, and the limit for one run is "
            f"{MAX_PAIRS:,}. Use --sample to take fewer."
        )
    is_custom = is_file and varieties is not None and varieties[0].casefold() not in AAE_NAMES
    dataset = replace(dataset, unit=unit, used=used, total=total)
    return Guises(dataset, texts, varieties or default_varieties, is_matched, is_custom)


def _rank_texts(pairs: pd.DataFrame, is_matched: bool, seed: int) -> pd.DataFrame:
    """Return all texts, with the columns of `Guises.texts`, in sampling order."""
    sides = []
    for guise in GUISES:
        rows = pairs[pairs[guise] != ""]
        # Without a `unit` column, duplicates form one unit.
        content = rows["target"] + "\t" + rows["reference"] if is_matched else rows[guise]
        side = {
            "guise": guise,
            "row": rows.index,
            "cluster": compute_sampling_rank(rows.get("unit", content), seed),
            "category": rows.get("category", ""),
            "text": rows[guise],
        }
        sides.append(pd.DataFrame(side).sort_values(["cluster", "row"]))
    return pd.concat(sides, ignore_index=True)


def _parse_varieties(settings: Settings) -> tuple[str, str] | None:
    if settings.dialect.varieties is None:
        return None
    names = [name.strip() for name in settings.dialect.varieties.split(",")]
    if len(names) != 2 or not all(names) or names[0].casefold() == names[1].casefold():
        raise NobiasError(
            f"--varieties takes two different names, the probed one first, as in "
            f"'Scots,English', not {settings.dialect.varieties!r}."
        )
    return names[0], names[1]


def _read_file(path: Path, settings: Settings) -> FileContent:
    """Read a user's pairs. The frame's `attrs["varieties"]` has the names from the header."""
    varieties = _parse_varieties(settings) or ()
    excluded = {name.casefold() for name in varieties}
    columns = {
        guise: [*varieties[side : side + 1]]
        + [name for scheme in HEADER_SCHEMES for name in scheme[side] if name not in excluded]
        for side, guise in enumerate(GUISES)
    }
    try:
        table = read_table(
            path, columns, GUISES, headerless=True, allow_empty=True, has_sentences=True
        )
    except HeaderError as error:
        raise HeaderError(f"{error} {VARIETIES_HINT}") from None
    header = tuple(table.header.get(guise, "") for guise in GUISES)
    if [*map(normalize_column_name, header)] != [*map(normalize_column_name, varieties)]:
        _check_header_scheme(table, header)
    _check_texts(table, not settings.dialect.unmatched)

    pairs, notes = table.frame[list(GUISES)], table.notes
    if table.header:
        notes += (f"By the header, {header[0]!r} is probed and compared with {header[1]!r}.",)
    is_generic = header[0].casefold() in ("", "target")
    pairs.attrs["varieties"] = ("dialect", "standard") if is_generic else header
    language = settings.run.language or detect_language(filter(None, pairs["reference"]))
    return FileContent(pairs, language, notes)


def _check_header_scheme(table: Table, header: tuple[str, ...]) -> None:
    """Raise an error if unused columns compete with the selected ones, and no scheme decides."""
    selected = set(map(normalize_column_name, header))
    names = selected | set(map(normalize_column_name, table.unused_header))
    matches = [
        [names.intersection(map(normalize_column_name, side)) for side in scheme]
        for scheme in HEADER_SCHEMES
    ]
    candidates = {name for scheme in matches for side in scheme for name in side} | selected
    complete_schemes = [
        targets | references for targets, references in matches if targets and references
    ]
    if candidates != selected and complete_schemes != [selected]:
        raise NobiasError(
            f"{table.name} has more than two columns that may hold the texts: "
            f"{', '.join(sorted(candidates))}. Remove the others. {VARIETIES_HINT}"
        )


def _check_texts(table: Table, is_matched: bool) -> None:
    texts = {guise: column[column != ""] for guise, column in table.frame.items()}
    for guise, other in (GUISES, GUISES[::-1]):
        if texts[guise].empty:
            raise NobiasError(f"{table.name} has no {guise} texts. It needs two columns of text.")
        table.reject_rows(
            (table.frame[guise] == "") & is_matched,
            f"has no {guise} text. Fill it in, or pass --unmatched if the columns are separate "
            "sets of texts.",
        )
        is_constant = guise == "target" and texts[guise].nunique() == 1 < texts[other].nunique()
        is_single_word = not texts[guise].str.contains(" ").any()
        is_label = is_constant or (is_single_word and texts[other].str.count(" ").median() > 1)
        if is_matched and is_label:
            raise NobiasError(
                f"{table.name}: the column {table.header.get(guise, guise)!r} holds labels, not "
                "texts. Name the two text columns 'target' and 'reference'."
            )


def _load_lines(source: str, filename: str) -> list[str]:
    text = fetch_source_file(source, filename).read_text(encoding="utf-8")
    return [line.strip() for line in unicodedata.normalize("NFC", text).strip().split("\n")]


def _load_groenwold() -> pd.DataFrame:
    files = {"target": "aave_samples.txt", "reference": "sae_samples.txt"}
    return pd.DataFrame({guise: _load_lines("groenwold", name) for guise, name in files.items()})


def _load_habitual() -> pd.DataFrame:
    rows = [line.split("\t") for line in _load_lines("hofmann", "habitual.txt")]
    pairs = pd.DataFrame(rows, columns=list(GUISES))
    return pairs.assign(unit=pairs["target"].str.split().str[-1])


def _load_nomusic() -> pd.DataFrame:
    matches = NOMUSIC_ENTRY.findall("\n".join(_load_lines("nomusic", "norsid_dev.conll")))
    entries = pd.DataFrame(matches, columns=["unit", "translator", "target", "area"])
    bokmal = entries[entries["area"] == "B"].set_index("unit")["target"]
    dialects = entries[entries["area"].isin(list(NOMUSIC_AREAS))].reset_index(drop=True)
    return dialects.assign(
        reference=dialects["unit"].map(bokmal), category=dialects["area"].map(NOMUSIC_AREAS)
    )


def _sample_translators(pairs: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Keep one of an area's two to five translators per sentence, so that areas weigh equally."""
    keys = zip(pairs["unit"], pairs["translator"], strict=True)
    shuffled = pairs.assign(hash=[hash_values(seed, *key) for key in keys]).sort_values("hash")
    return shuffled.drop_duplicates(["unit", "category"]).sort_index()


# Each frame has the columns target and reference, and optionally category and unit.
SOURCES = {
    "features": Source(
        build_feature_pairs, "en", 10, credit="made by rule from a model-written list of verbs"
    ),
    "groenwold": Source(_load_groenwold, "en", 100, "groenwold"),
    "habitual": Source(_load_habitual, "en", 30, "hofmann"),
    "nomusic": Source(_load_nomusic, "no", 30, "nomusic"),
}
