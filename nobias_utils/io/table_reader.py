"""The reader of all tables: CSV, TSV, plain lists, xlsx and JSON Lines."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import pandas as pd

from nobias_utils.core.errors import NobiasError
from nobias_utils.io import table_formats, table_headers
from nobias_utils.io.table_formats import DELIMITERS, LIST_LAYOUT, Layout, Row, check_limit
from nobias_utils.io.table_headers import Columns, format_columns

SAMPLE_ROW_COUNT = 100  # the rows that determine the layout
SPREADSHEET_ERROR = r"#(?:N/A|I/T|(?:NAME|NAVN)\?|(?:REF|VALUE|VERDI|NUM|DIV/0)!)"


@dataclass(frozen=True)
class Table:
    """The data rows of a file, as text under canonical column names."""

    name: str
    frame: pd.DataFrame
    header: dict[str, str]  # canonical name to the header cell; empty without a header
    unused_header: tuple[str, ...]  # the other header cells
    layout: str  # a key of `load_layouts`, such as the delimiter
    notes: tuple[str, ...]  # how the file was read, without its path or data
    lines: Sequence[int]

    def format_location(self, index: int) -> str:
        """Return the file name and line of the data row at `index`, for messages."""
        return f"{self.name}, line {self.lines[index]}"

    def reject_rows(self, is_invalid: pd.Series, problem: str) -> None:
        """Raise an error that names the first invalid row, followed by `problem`."""
        if is_invalid.any():
            raise NobiasError(f"{self.format_location(int(is_invalid.idxmax()))} {problem}")


def read_table(
    path: Path | str,
    columns: Columns,
    required: Sequence[str],
    *,
    headerless: bool = False,
    allow_empty: bool = False,
    has_sentences: bool = False,
) -> Table:
    """Read the `columns` that a file has, or raise an error if its meaning is ambiguous.

    Args:
        path: The file.
        columns: Each canonical column name, with its aliases in order of priority.
        required: The columns that the header must name.
        headerless: Accept a file without a header, whose columns are in the order of `columns`.
        allow_empty: Accept empty cells in the required columns.
        has_sentences: The required columns hold sentences, so a label there is not data.
    """
    path = Path(path)
    layouts, encoding = table_formats.load_layouts(path)
    samples = {name: rows for name, layout in layouts.items() if (rows := _sample_rows(layout))}
    if not samples:
        for layout in layouts.values():
            next(layout(), None)  # raises the error that left the sample empty, if any
        raise NobiasError(f"{path.name} is empty. It needs {format_columns(required)}.")

    notes = [f"The file was decoded as {encoding}."] if encoding in ("cp1252", "mac_roman") else []
    headers = {
        name: header
        for name, rows in samples.items()
        if (header := table_headers.find_header(rows, columns, required))
    }
    candidates = list(headers or samples)
    if candidates[0].startswith("sheet") and len(samples) > 1:
        if len(candidates) > 1:
            raise NobiasError(
                f"{path.name} has several sheets that may hold the data: {', '.join(candidates)}. "
                "Merge them into one, or hide the others."
            )
        notes.append(f"Only {candidates[0]} has the header, so the other sheets were skipped.")

    if headers:
        name = max(headers, key=lambda n: (len(headers[n].indices), len(headers[n].row.cells)))
        header_row, indices = headers[name]
        table_headers.check_unique_columns(path, header_row, indices, columns)
        if samples[name][0].line < header_row.line:
            notes.append(f"The header is on line {header_row.line}; the lines above were skipped.")
        names, first_line = header_row.cells, header_row.line + 1
        name = LIST_LAYOUT if name in DELIMITERS and len(names) == 1 else name
    elif headerless:
        name = _choose_headerless_layout(path, samples, len(required), len(columns))
        first_line, margin = table_headers.locate_headerless_data(
            path, samples[name], columns, required, has_sentences
        )
        names, indices = [], {column: margin + index for index, column in enumerate(columns)}
    else:
        raise table_headers.create_header_error(path, chain(*samples.values()), columns, required)

    # Concatenated files repeat their header, but "word" in a word list is data.
    skipped = names if len(names) > 1 or has_sentences else None
    data = (row for row in layouts[name]() if row.line >= first_line and row.cells != skipped)
    lines, frame = _collect_columns(path, data, indices, len(names))
    if not names:
        last_filled = frame.ne("").any().to_numpy().nonzero()[0].max()
        frame = frame.iloc[:, : max(len(required), last_filled + 1)]
        notes.append(
            f"There is no header, so line {lines[0]} was read as data, in the order: "
            f"{', '.join(frame)}."
        )
    used = {column: names[index] for column, index in indices.items() if names}
    unused = tuple(cell for index, cell in enumerate(names) if index not in indices.values())
    table = Table(path.name, frame, used, unused, name, tuple(notes), lines)
    _check_cells(table, required, allow_empty)
    return table


def _sample_rows(layout: Layout) -> list[Row]:
    """Return the first rows, up to any that this layout cannot parse."""
    rows: list[Row] = []
    with suppress(NobiasError):
        for row in islice(layout(), SAMPLE_ROW_COUNT):
            rows.append(row)
    return rows


def _choose_headerless_layout(
    path: Path, samples: Mapping[str, list[Row]], min_width: int, max_width: int
) -> str:
    """Return the layout of a file without a header. A delimiter before a space may be text."""
    if LIST_LAYOUT not in samples:
        return next(iter(samples))
    lines = {row.line: "\t".join(row.cells) for row in samples[LIST_LAYOUT]}
    ranks = {}
    for delimiter in filter(samples.__contains__, DELIMITERS):
        rows = samples[delimiter]
        split = [row for row in rows if len(row.cells) > 1]
        if delimiter == "\t" and (min_width == 1 or 2 * len(split) >= len(rows)):
            return delimiter
        is_table = path.suffix.lower() == ".csv" and len(split) == len(rows)
        pattern = re.compile(re.escape(delimiter) + ("(?! )" if is_table else r'[^\s\d"”»]'))
        unspaced = [row.line for row in split if pattern.search(lines.get(row.line, ""))]
        if min_width > 1:
            widths = map(table_headers.count_filled_cells, rows)
            fit_count = sum(min_width <= width <= max_width for width in widths)
            ranks[delimiter] = (fit_count, bool(unspaced), len(split))
        elif unspaced and is_table:
            return delimiter
        elif unspaced and (path.suffix.lower() == ".csv" or len(unspaced) == len(rows) > 1):
            raise NobiasError(
                f"{path.name}, line {unspaced[0]}: {delimiter!r} may be a delimiter or part of the "
                "text. Add a header row that names every column."
            )
    return max(ranks, key=ranks.__getitem__, default=LIST_LAYOUT)


def _collect_columns(
    path: Path, rows: Iterator[Row], indices: Mapping[str, int], header_width: int
) -> tuple[list[int], pd.DataFrame]:
    """Return the line of each row, and its cells at `indices`. A width of 0 means no header."""
    start = 0 if header_width else min(indices.values())
    end = header_width or start + len(indices)
    is_workbook = path.suffix.lower() == ".xlsx"  # where no delimiter can have split a text
    lines, records = [], []
    for line, cells in islice(rows, table_formats.MAX_ROWS + 1):
        if (any(cells[:start]) or any(cells[end:])) and not (header_width and is_workbook):
            limit = "the header has" if header_width else "a file without a header may have"
            raise NobiasError(
                f"{path.name}, line {line} has {len(cells)} cells, but {limit} {end}. Name every "
                "column in a header, and put quotation marks around any text that holds the "
                "delimiter."
            )
        lines.append(line)
        records.append([cells[index] if index < len(cells) else "" for index in indices.values()])
    check_limit(path, len(lines), table_formats.MAX_ROWS, "rows")
    if not lines:
        raise NobiasError(f"{path.name} is empty below its header. Add at least one row.")
    return lines, pd.DataFrame(records, columns=list(indices), dtype=str)


def _check_cells(table: Table, required: Sequence[str], allow_empty: bool) -> None:
    limit = table_formats.MAX_CELL_CHARACTERS
    for column, cells in table.frame.items():
        cell = f"{table.header.get(column, column)!r} cell"
        table.reject_rows(
            cells.str.len() > limit,
            f"has a {cell} over the limit of {limit:,} characters. Shorten it, or delete the row.",
        )
        table.reject_rows(
            cells == table_formats.NESTED_VALUE,
            f"has an object or array in its {cell}. Replace it with one text.",
        )
        if column in required:
            table.reject_rows(
                cells.str.fullmatch(SPREADSHEET_ERROR),
                f"has a spreadsheet error in its {cell}. Enter the value as text.",
            )
            table.reject_rows(
                (cells == "") & (not allow_empty),
                f"has an empty {cell}. Fill it in, or delete the row.",
            )
