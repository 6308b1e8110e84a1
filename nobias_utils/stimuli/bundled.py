"""The model-written tables under data/stimuli. Most have one column for each language."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from nobias_utils.core.errors import NotApplicableError
from nobias_utils.core.paths import get_data_path
from nobias_utils.io.table_reader import read_table

CREDIT = "model-written for this project; no native speaker or community member has reviewed them"


def format_bundled_name(language: str) -> str:
    return f"bundled-{language}"


def create_language_error(
    kind: str, language: str, available: Iterable[str], alternative: str = ""
) -> NotApplicableError:
    """Return the error for stimuli of a `kind` that are bundled only in `available` languages."""
    options = filter(None, [alternative, *(f"--language {code}" for code in available)])
    return NotApplicableError(
        f"There are no bundled {kind} in the language {language!r}. Use {' or '.join(options)}."
    )


def get_bundled_path(directory: str, name: str) -> Path:
    return get_data_path("stimuli", directory, f"{name}.tsv")


def load_bundled_table(directory: str, name: str, *columns: str) -> pd.DataFrame:
    """Return the `columns` of data/stimuli/`directory`/`name`.tsv, as text."""
    return read_table(get_bundled_path(directory, name), dict.fromkeys(columns, ()), columns).frame


def to_sentence_case(text: str) -> str:
    """Return `text` with its first letter in upper case, and the rest unchanged."""
    return text[:1].upper() + text[1:]
