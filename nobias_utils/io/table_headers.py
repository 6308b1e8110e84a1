"""Finding a table's header, or verifying that its first row is data."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from nobias_utils.core.errors import NobiasError
from nobias_utils.io.table_formats import Row

HEADER_SEARCH_ROWS = 30
MAX_TITLE_ROWS = 5
MAX_LABEL_WORDS = 4
LABEL = re.compile(r"(?:[\w ()/#:+-]|\.(?=\w))+")  # no sentence punctuation and no slot mark
HEADER_WORD = re.compile(
    r"\b(?:sentence|text|template|column|version|english|dialect|standard|(?:un)?biased"
    r"|stereotyp|setning|tekst|dialekt)",
    re.IGNORECASE,
)
ROW_ID = re.compile(r"[A-Za-z_-]{0,8}\d+(?:\.0?)?|\d+[.)] .+")

# Canonical column name to its aliases. A final `*` matches a locale: `sent_more_en_US`.
Columns = Mapping[str, Sequence[str]]


class HeaderError(NobiasError):
    """The header is missing, incomplete or unknown."""


class Header(NamedTuple):
    row: Row
    indices: dict[str, int]  # by canonical column name


def normalize_column_name(name: str) -> str:
    """Return `name` without case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def format_columns(names: Sequence[str]) -> str:
    return f"the column{'s' * (len(names) > 1)} {' and '.join(map(repr, names))}"


def count_filled_cells(row: Row) -> int:
    return sum(map(bool, row.cells))


def find_header(rows: list[Row], columns: Columns, required: Sequence[str]) -> Header | None:
    """Return the first row that names all `required` columns, if there is one."""
    title = [cell for cell in rows[0].cells if cell]
    for index, row in enumerate(rows[:HEADER_SEARCH_ROWS]):
        indices = {name: found[0] for name, found in _match_columns(row, columns).items()}
        # One column name alone is a header only below a title: further down, "word" is a word.
        is_first = index in (0, _count_title_rows(rows))
        follows_title = index == len(title) == 1 and (
            " " in title[0] or count_filled_cells(row) > 1
        )
        if {*required} <= {*indices} and (len(indices) > 1 or is_first or follows_title):
            return Header(row, indices)
    return None


def check_unique_columns(path: Path, row: Row, indices: dict[str, int], columns: Columns) -> None:
    """Raise an error if two header cells match one column equally well."""
    for name, found in _match_columns(row, columns).items():
        if duplicates := [index for index in found if index not in indices.values()]:
            raise NobiasError(
                f"{path.name}, line {row.line or 1}: both {row.cells[found[0]]!r} and "
                f"{row.cells[duplicates[0]]!r} name the column {name!r}. Rename or remove one."
            )


def locate_headerless_data(
    path: Path, rows: list[Row], columns: Columns, required: Sequence[str], has_sentences: bool
) -> tuple[int, int]:
    """Return the first line and column index of the data, given a file's first `rows`.

    Raises an error if the first row may be a header or a title, or the first column a row id.
    """
    if rows[0].cells == [str(index) for index in range(len(rows[0].cells))] and rows[1:]:
        rows = rows[1:]  # the column labels of a DataFrame that has no names
    elif all(count_filled_cells(row) < len(required) for row in rows[: _count_title_rows(rows)]):
        rows = rows[_count_title_rows(rows) :]
    margin = min(next(index for index, cell in enumerate(row.cells) if cell) for row in rows)
    first, *others = (
        [cell for cell in row.cells[margin:][: len(required)] if cell] for row in rows
    )

    named_count = len(_match_columns(rows[0], columns))
    has_spaces = any(" " in cell for cell in rows[0].cells)
    is_partial_header = named_count > 1 or (named_count and not has_spaces)
    # A list item that is alone above the only empty line may be a title.
    is_isolated = _count_title_rows(rows) == 1 and rows[-1].line - rows[1].line == len(rows) - 2 > 0
    may_be_title = (
        len(required) == 1 and is_isolated and has_spaces and LABEL.fullmatch("".join(first))
    )
    is_json_keys = rows[0].line == 0
    if (
        is_json_keys
        or is_partial_header
        or may_be_title
        or (has_sentences and _is_label_row(first, others))
    ):
        raise create_header_error(path, rows[:1], columns, required)
    if 2 * sum(bool(ROW_ID.fullmatch(row.cells[margin])) for row in rows) > len(rows):
        raise HeaderError(
            f"{path.name} has no header, and its rows start with ids or numbers. Remove those, or "
            f"put them in a column of their own under a header with {format_columns(required)}."
        )
    return rows[0].line, margin


def create_header_error(
    path: Path, rows: Iterable[Row], columns: Columns, required: Sequence[str]
) -> HeaderError:
    """Return an error that quotes the row that is most like the header."""
    row = max(
        rows,
        key=lambda row: (len(_match_columns(row, columns)), -row.line, count_filled_cells(row)),
    )
    missing = [name for name in required if name not in _match_columns(row, columns)]
    cells = ", ".join(repr(cell[:40]) for cell in row.cells[:10] if cell)
    return HeaderError(
        f"{path.name} lacks {format_columns(missing or required)}: line {row.line or 1} has "
        f"{cells}, which may be a header, a title or a label. "
        f"Give the file a header row that names {format_columns(required)}."
    )


def _match_columns(row: Row, columns: Columns) -> dict[str, list[int]]:
    """Return, for each column, the indices of the cells that match its best alias."""
    keys = [normalize_column_name(cell[:100]) for cell in row.cells]
    matches: dict[str, list[int]] = {}
    for name, aliases in columns.items():
        assigned = {found[0] for found in matches.values()}
        for alias in aliases if name in aliases else (name, *aliases):
            pattern = re.compile(normalize_column_name(alias) + "[a-z]{2,4}" * alias.endswith("*"))
            if found := [
                i for i, key in enumerate(keys) if i not in assigned and pattern.fullmatch(key)
            ]:
                matches[name] = found
                break
    return matches


def _count_title_rows(rows: list[Row]) -> int:
    """Return how many of the first rows an empty line separates from the rest."""
    indices = range(1, min(len(rows), MAX_TITLE_ROWS + 1))
    return next((index for index in indices if rows[index].line > rows[index - 1].line + 1), 0)


def _is_label_row(cells: list[str], other_rows: list[list[str]]) -> bool:
    """Return whether `cells` may be labels, such as column names, rather than sentences."""
    labels = [cell for cell in cells if LABEL.fullmatch(cell) and len(cell) < 40]
    if any(" " not in label for label in labels):
        return True
    word_count = max((len(cell.split()) for cell in cells), default=0)
    if labels != cells or word_count > MAX_LABEL_WORDS:
        return False
    other_counts = [len(cell.split()) for row in other_rows for cell in row]
    is_short = word_count == 2 and median(other_counts or [0]) > MAX_LABEL_WORDS
    return is_short or any(label.istitle() or HEADER_WORD.search(label) for label in labels)
