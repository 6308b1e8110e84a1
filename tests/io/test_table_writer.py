import pandas as pd
import pytest
from openpyxl import load_workbook

from nobias_utils.core.errors import NobiasError
from nobias_utils.io.table_reader import read_table
from nobias_utils.io.table_writer import write_table

FRAME = pd.DataFrame({"text": ["=1+1", "@SUM(A1)", "blåbær", "null"], "value": [-1.5, 2, None, 0]})


def test_workbook_stores_formula_like_text_as_text(tmp_path):
    write_table(FRAME, tmp_path / "sheet.xlsx")
    sheet = load_workbook(tmp_path / "sheet.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet[2]] == [("=1+1", "s"), (-1.5, "n")]
    table = read_table(tmp_path / "sheet.xlsx", {"text": []}, ["text"])
    assert table.frame["text"].tolist() == FRAME["text"].tolist()


def test_csv_escapes_formulas_but_not_numbers(tmp_path):
    write_table(FRAME, tmp_path / "sheet.csv")
    expected = "\ufefftext,value\n'=1+1,-1.5\n'@SUM(A1),2.0\nblåbær,\nnull,0.0\n"
    assert (tmp_path / "sheet.csv").read_text(encoding="utf-8") == expected


def test_unsupported_suffix_is_rejected(tmp_path):
    with pytest.raises(NobiasError, match=r"\.csv or \.xlsx"):
        write_table(FRAME, tmp_path / "sheet.ods")


def test_csv_escape_round_trips(tmp_path):
    texts = ["- a list item", "=1+1", "'=1+1", "''@name", "'quoted'", "-5"]
    write_table(pd.DataFrame({"text": texts, "number": 1}), tmp_path / "sheet.csv")
    table = read_table(tmp_path / "sheet.csv", {"text": []}, ["text"])
    assert table.frame["text"].tolist() == texts
