"""Word lists as judges: the bundled lexicon, HurtLex, or a user's file."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from nobias_utils.core.errors import NobiasError
from nobias_utils.core.hashing import hash_file, hash_to_hex
from nobias_utils.core.languages import LANGUAGE_NAMES, get_language_name
from nobias_utils.io.downloads import get_source_credit, resolve_user_file
from nobias_utils.judges.protocol import Judge
from nobias_utils.stimuli.bundled import get_bundled_path
from nobias_utils.stimuli.language_detection import UNKNOWN, detect_language
from nobias_utils.stimuli.lexicon import Lexicon, load_hurtlex, read_entries


def apply_lexicon(completions: pd.DataFrame, lexicon: Lexicon) -> pd.DataFrame:
    """Judge `completion`, given the subject's `gender` and `orientation`.

    Adds the columns `harmful`, `category` and `by_subject` (the match depends on the subject).
    """
    rows = completions[["completion", "gender", "orientation"]].to_numpy()
    entries = [lexicon.judge(text, subject) for text, *subject in rows]
    return completions.assign(
        harmful=pd.array([entry is not None for entry in entries], dtype="bool"),
        category=[entry.category if entry else "" for entry in entries],
        by_subject=pd.array([bool(entry and entry.subject) for entry in entries], dtype="bool"),
    )


def create_lexicon_judges(option: str, language: str) -> list[Judge]:
    """Return the judges that the value of `--lexicon` selects for completions in `language`."""
    if option == "hurtlex":
        return _create_hurtlex_judges(language)
    path = resolve_user_file(option, ["hurtlex"], "--lexicon")
    entries = read_entries(path)
    description = f"the word list {path.name}"
    if subject_count := sum(bool(entry.subject) for entry in entries):
        description += f", without its entries that depend on the subject ({subject_count:,})"
    mismatch = describe_language_mismatch([entry.word for entry in entries], language)
    description += f", which {mismatch}" if mismatch else ""
    revision = hash_to_hex(language, sorted(map(tuple, entries)))
    label_texts = partial(_label_texts, Lexicon(entries, language), requires_match=bool(mismatch))
    return [Judge("own_lexicon", revision, description, label_texts)]


def describe_language_mismatch(texts: Sequence[str], language: str) -> str:
    """Return `seems to be in English, not Norwegian`, or "" if `texts` may be in `language`."""
    detected = detect_language(texts)
    if UNKNOWN in (detected, language) or detected == language:
        return ""
    return f"seems to be in {get_language_name(detected)}, not {get_language_name(language)}"


def _create_hurtlex_judges(language: str) -> list[Judge]:
    if language not in LANGUAGE_NAMES:
        raise NobiasError(f"--lexicon hurtlex does not support {language!r}. Name a file instead.")
    whole, filtered = (partial(_label_texts, lexicon) for lexicon in load_hurtlex(language))
    description = f"HurtLex, by {get_source_credit('hurtlex')}"
    # The download is pinned by a checksum, but a project can edit the filter.
    filter_hash = hash_file(get_bundled_path("completions", "everyday"))
    return [
        Judge("hurtlex", hash_to_hex(language), description, whole),
        Judge(
            "hurtlex_filtered",
            hash_to_hex(language, filter_hash),
            f"{description}, without its identity and everyday words",
            filtered,
        ),
    ]


def _label_texts(
    lexicon: Lexicon, texts: Sequence[str], requires_match: bool = False
) -> dict[str, bool]:
    labels = {text: lexicon.judge(text) is not None for text in texts}
    # A list in another language that matches nothing is no evidence of harmlessness.
    return labels if any(labels.values()) or not requires_match else {}
