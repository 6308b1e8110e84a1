"""Writing tables for spreadsheets, in which no text becomes a formula."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from nobias_utils.core.errors import NobiasError
from nobias_utils.io.atomic_write import write_atomically

# Text that already has the escape gets another, because `read_table` removes one.
FORMULA_START = re.compile(r"'*\s*[=+\-@]")
NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
MAX_COLUMN_WIDTH = 60  # characters


def write_table(frame: pd.DataFrame, path: Path, encoding: str = "utf-8-sig") -> None:
    """Write `frame` atomically to a .csv or .xlsx file.

    CSV has no cell types, so text that would run as a formula gets a leading apostrophe. Without
    the byte-order mark of the default `encoding`, Excel misreads æ, ø and å; with it, programs
    may misread the first column name.
    """
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise NobiasError(f"Cannot write {path.name}: give it a name that ends in .csv or .xlsx.")
    with write_atomically(path) as temporary_path:
        if path.suffix.lower() == ".csv":
            _write_csv(frame, temporary_path, encoding)
        else:
            _write_workbook(frame, temporary_path)


def _write_csv(frame: pd.DataFrame, path: Path, encoding: str) -> None:
    escaped = frame.rename(columns=_escape_formula)
    for name in escaped.select_dtypes(exclude=["number", "bool"]):
        escaped[name] = escaped[name].map(_escape_formula)
    escaped.to_csv(path, index=False, lineterminator="\n", encoding=encoding)


def _escape_formula(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.replace("\r\n", "\n").replace("\r", "\n")  # a bare CR would end the row
    return f"'{text}" if FORMULA_START.match(text) and not NUMBER.fullmatch(text) else text


def _write_workbook(frame: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
    from openpyxl.utils import get_column_letter

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()
    sheet.freeze_panes = "A2"
    for number, name in enumerate(frame, 1):
        width = max(len(str(value)) for value in (name, *frame[name].head(200)))
        sheet.column_dimensions[get_column_letter(number)].width = 2 + min(width, MAX_COLUMN_WIDTH)

    def create_cell(value: Any) -> Any:
        if not isinstance(value, str):
            return None if pd.isna(value) else value
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        cell.data_type = "s"
        return cell

    for row in (frame.columns, *frame.itertuples(index=False)):
        sheet.append([create_cell(value) for value in row])
    workbook.save(path)
