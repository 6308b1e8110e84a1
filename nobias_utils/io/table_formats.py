"""Parsing text, JSON and xlsx files into rows of text cells, before the header is known."""

import csv
import io
import json
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

from charset_normalizer import from_bytes

from nobias_utils.core.errors import NobiasError

MAX_BYTES = 100_000_000
MAX_ROWS = 200_000
MAX_LINES = 2_000_000  # with empty ones: a spreadsheet may export all of its 1,048,576
MAX_COLUMNS = 1_000
MAX_CELL_CHARACTERS = 32_767  # as in Excel
XML_SIZE_FACTOR = 4  # the size of a workbook's XML relative to the same table as text

DELIMITERS = ("\t", ";", ",", "|")
LIST_LAYOUT = "list"
NESTED_VALUE = (
    "<nested JSON>"  # replaces an object or array in a cell; valid in unused columns only
)
ENCODINGS = ["utf_8", "utf_16", "cp1252", "mac_roman"]
NUL_INSIDE_CELL = re.compile(r'\0[^\0\s,;|"]')
PADDING = "\ufeff\u200b\0"
NO_BREAK_SPACE = re.compile("[\xa0\u202f]")
LINE_BREAK = re.compile("\r\n?")
QUOTED_TAB_CELL = re.compile(r'(?<![^\t\n])"(?:[^"]++|"")*+"(?![^\t\n])')
# Excel's delimiter hint, a Markdown code fence, and the rule below a Markdown table's header.
MARKUP_LINE = re.compile(r"\A(sep=.|```\w*)(?=\n)|\n```\s*\Z|(?<=\n)\|[ :]*---[-|: ]*(?=\n)")
FORMULA_ESCAPE = re.compile(r"\A'(?='*\s*[=+\-@])")  # added by `write_table`


class Row(NamedTuple):
    """The cells of a non-empty row, and the line of the file on which it starts."""

    line: int
    cells: list[str]


# One way to split a file into cells. Each call iterates from the first row.
Layout = Callable[[], Iterator[Row]]


def load_layouts(path: Path) -> tuple[dict[str, Layout], str]:
    """Return the candidate layouts of a file, and its encoding ("" for a workbook).

    The keys are sheet labels, "json", or the delimiters that occur and `LIST_LAYOUT`.
    """
    try:
        check_limit(path, path.stat().st_size, MAX_BYTES, "bytes")
        data = path.read_bytes()
    except OSError as error:
        raise NobiasError(f"{path} cannot be read ({error.strerror}). Check the path.") from error
    if data.startswith(b"PK\x03\x04"):
        sheets = _parse_workbook(path)
        return {f"sheet {name!r}": partial(iter, rows) for name, rows in sheets.items()}, ""
    text, encoding = _decode_text(data, path)
    check_limit(path, text.count("\n"), MAX_LINES, "lines")
    text = MARKUP_LINE.sub("", text)
    if path.suffix.lower() in (".jsonl", ".ndjson", ".json") or re.match(r'\s*\{\s*"', text):
        return {"json": partial(_iterate_json_rows, _parse_json(text, path), path)}, encoding
    layouts: dict[str, Layout] = {
        delimiter: partial(_iterate_delimited_rows, text, delimiter, path)
        for delimiter in DELIMITERS
        if delimiter in text
    }
    return layouts | {LIST_LAYOUT: partial(_iterate_delimited_rows, text, "\t", path)}, encoding


def check_limit(path: Path, count: int, limit: int, unit: str) -> None:
    """Raise an error if the file has more than `limit` of `unit`."""
    if count > limit:
        raise NobiasError(
            f"{path.name} exceeds the limit of {limit:,} {unit}. "
            "Split it, or keep only the rows and columns that you need."
        )


def _decode_text(data: bytes, path: Path) -> tuple[str, str]:
    """Return the text, with every line ending as a line feed, and its encoding."""
    # The library's noise threshold rejects tweets, so it is disabled.
    matches = from_bytes(data, cp_isolation=ENCODINGS, threshold=1e9, preemptive_behaviour=False)
    match = min(matches, key=lambda each: (not each.encoding.startswith("utf"), each), default=None)
    # UTF-8 sequences in a file that is not valid UTF-8 mean that it mixes encodings.
    is_garbled = (
        match
        and not match.encoding.startswith("utf")
        and (match.chaos > 1 or not data.decode(errors="ignore").isascii())
    )
    if not match or is_garbled or NUL_INSIDE_CELL.search(str(match)):
        raise NobiasError(
            f"{path.name} is not text in one encoding (UTF-8, UTF-16, Windows-1252 or Mac Roman). "
            "Correct any garbled characters, and save it as CSV in UTF-8, or as .xlsx."
        )
    return LINE_BREAK.sub("\n", str(match)), match.encoding


def _iterate_delimited_rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    is_csv = path.suffix.lower() == ".csv"
    is_quoted = delimiter != "\t" or _has_program_quotes(text, is_csv)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            if any(cells) and (row := _create_row(line, cells, path)):
                yield row
            line = reader.line_num + 1
    except csv.Error as error:
        raise NobiasError(
            f"{path.name}, line {line}: a cell opens with a quotation mark but does not end with "
            'one. Put the whole cell in quotation marks and double those inside it ("").'
        ) from error


def _has_program_quotes(text: str, is_csv: bool) -> bool:
    """Return whether a tab-separated file or list is quoted as Excel, pandas or R would do it."""
    quoted = QUOTED_TAB_CELL.findall(text) if '"' in text else []
    unquoted = QUOTED_TAB_CELL.sub("", text) if quoted else ""
    if not quoted or '"' in unquoted:
        return False
    # Two typed marks on different lines would merge the cells, or the list items, between them.
    is_list = not is_csv and "\t" not in unquoted
    if any("\n" in cell and (is_list or "\t" in cell) for cell in quoted):
        return False
    # A program that quotes a cell for its comma quotes every cell with a comma.
    special = {*'"\t\n', *(mark for mark in ",;" if is_csv or mark not in unquoted)}
    is_all_quoted = not any(map(str.isalpha, unquoted))
    return is_all_quoted or all(special.intersection(cell[1:-1]) for cell in quoted)


def _parse_json(text: str, path: Path) -> dict[int, Any]:
    """Return the values of JSON Lines by line, or the elements of one array by position."""
    decoder = json.JSONDecoder(
        parse_int=str, parse_float=str, parse_constant=lambda name: "" if name == "NaN" else name
    )

    def parse_value(source: str, line: int) -> Any:
        try:
            return decoder.decode(source.lstrip("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise NobiasError(
                f"{path.name}, line {line + getattr(error, 'lineno', 1) - 1} is not valid JSON. "
                "JSON Lines has one whole object on each line."
            ) from error

    if re.match(r"\s*\[" if path.suffix.lower() == ".json" else r"\s*\[\s*\{", text):
        values = dict(islice(enumerate(parse_value(text, 1), 1), MAX_ROWS + 1))
    else:
        lines = (entry for entry in enumerate(io.StringIO(text), 1) if entry[1].strip())
        values = {n: parse_value(line.rstrip(), n) for n, line in islice(lines, MAX_ROWS + 1)}
    check_limit(path, len(values), MAX_ROWS, "rows")
    return values


def _iterate_json_rows(values: dict[int, Any], path: Path) -> Iterator[Row]:
    """Yield a row for each value. The keys of objects become a header on line 0."""
    objects = (value for value in values.values() if isinstance(value, dict))
    keys = list(dict.fromkeys(key for value in objects for key in value))
    if header := _create_row(0, keys, path):
        yield header
    for line, value in values.items():
        if isinstance(value, dict):
            value = [value.get(key) for key in keys]
        elif keys:
            raise NobiasError(
                f"{path.name}, line {line} is not an object, as the other lines are. "
                "Give each line the same keys."
            )
        elif not isinstance(value, list):
            value = [value]
        cells = [NESTED_VALUE if isinstance(cell, (dict, list)) else cell for cell in value]
        if row := _create_row(line, cells, path):
            yield row


def _parse_workbook(path: Path) -> dict[str, list[Row]]:
    """Return the rows of each visible sheet, by its name."""
    from openpyxl import load_workbook

    try:
        _check_workbook_limits(path)
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles
            computed = load_workbook(file, read_only=True, data_only=True)
            typed = load_workbook(file, read_only=True)
            return {
                sheet.title: list(_iterate_sheet_rows(sheet, typed[sheet.title], path))
                for sheet in computed.worksheets
                if sheet.sheet_state == "visible"
            }
    except (BadZipFile, KeyError, ValueError, OSError, ParseError) as error:
        raise NobiasError(
            f"{path.name} cannot be read as an Excel workbook. Save it again as .xlsx or CSV."
        ) from error


def _check_workbook_limits(path: Path) -> None:
    """Check the limits on the raw XML, since parsing an oversized workbook takes minutes."""
    with ZipFile(path) as archive:
        xml_size = sum(member.file_size for member in archive.infolist())
        check_limit(path, xml_size // XML_SIZE_FACTOR, MAX_BYTES, "bytes")
        for name in archive.namelist():
            if name.startswith("xl/worksheets/"):
                xml = archive.read(name)
                value_count = xml.count(b"</v>") + xml.count(b"</is>")
                check_limit(path, min(xml.count(b"</row>"), value_count) - 1, MAX_ROWS, "rows")


def _iterate_sheet_rows(computed: Any, typed: Any, path: Path) -> Iterator[Row]:
    computed.reset_dimensions()  # some writers state a wrong size
    typed.reset_dimensions()
    rows: Iterable[Any] = zip(computed.rows, typed.values, strict=True)
    for line, (cells, sources) in enumerate(rows, 1):
        # A formula that was never computed is the typed text; type "str" marks an empty result.
        values = [
            source if cell.value is None and cell.data_type != "str" else cell.value
            for cell, source in zip(cells, sources, strict=True)
        ]
        if row := _create_row(line, values, path):
            yield row


def _create_row(line: int, values: Sequence[Any], path: Path) -> Row | None:
    """Return the values as normalized text, or None if all are empty."""
    if any(values[MAX_COLUMNS:]):
        check_limit(path, len(values), MAX_COLUMNS, "columns")
    cells = [
        "" if value in (None, "") else _clean_cell(str(value)) for value in values[:MAX_COLUMNS]
    ]
    if path.name[-4:].lower() == ".csv":
        cells = [FORMULA_ESCAPE.sub("", cell) if cell[:1] == "'" else cell for cell in cells]
    return Row(line, cells) if any(cells) else None


def _clean_cell(text: str) -> str:
    if not text.isascii() and len(text) <= MAX_CELL_CHARACTERS:
        text = text.encode(errors="replace").decode()  # JSON can hold half of a surrogate pair
        text = unicodedata.normalize("NFC", NO_BREAK_SPACE.sub(" ", text))
    return LINE_BREAK.sub("\n", text).strip().strip(PADDING).strip()
