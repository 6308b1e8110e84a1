import json
import unicodedata
from zipfile import ZipFile

import pandas as pd
import pytest
from openpyxl import Workbook

from nobias_utils.core.errors import NobiasError
from nobias_utils.io import table_formats
from nobias_utils.io.table_reader import read_table
from nobias_utils.io.table_writer import write_table

COLUMNS = {"stereotype": ["sent_more"], "counter": ["sent_less"], "category": []}
REQUIRED = ["stereotype", "counter"]
ROWS = [["Blåbær, sa hun", 'Hun sa "nei"'], ["null", "NA"], ["None", "nan"], ["=1+1", "på; tur"]]
FRAME = pd.DataFrame(ROWS, columns=REQUIRED)
CLEAN = FRAME.to_csv(index=False)
EXCEL = "Mine par;\r\n;\r\n" + FRAME.to_csv(index=False, sep=";", lineterminator="\r\n") + ";\r\n"


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, name="pairs.csv", columns=COLUMNS, required=REQUIRED, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, columns, required, **options)

    return write_and_read


FILE_CONTENTS = {
    "clean.csv": CLEAN,
    "ansi.csv": EXCEL.encode("cp1252"),
    "marked.csv": EXCEL.encode("utf-8-sig"),
    "unicode.txt": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "all-quoted.tsv": FRAME.to_csv(index=False, sep="\t", quoting=1),
    "never-quoted.tsv": "\n".join("\t".join(row) for row in [REQUIRED, *ROWS]),
    "decomposed.csv": unicodedata.normalize("NFD", CLEAN),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "mac-roman.csv": CLEAN.encode("mac_roman"),
    "markdown.txt": "\n".join(f"| {a} | {b} |" for a, b in [REQUIRED, ["---", ":---"], *ROWS]),
    "hinted.csv": "sep=,\n" + CLEAN,
    "fenced.csv": f"```csv\n{CLEAN}```\n",
    "web.csv": CLEAN.replace(" ", "\xa0"),
    "other-names.csv": CLEAN.replace("stereotype,counter", " Sent More , SENT_LESS"),
    "reversed.csv": FRAME[REQUIRED[::-1]].assign(note="x").to_csv(),
    "joined.csv": FRAME[:2].to_csv(index=False) + "\ufeff" + FRAME[2:].to_csv(index=False),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True),
    "nested.jsonl": FRAME.assign(votes=[[1]] * 4).to_json(orient="records", lines=True),
    "array.json": json.dumps(FRAME.to_dict("records"), indent=1),
}


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_all_formats_give_equal_rows(read_content, name):
    pd.testing.assert_frame_equal(read_content(FILE_CONTENTS[name], name).frame, FRAME)


def test_workbook_is_read_from_sheet_with_header(tmp_path):
    workbook = Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Par")
    for row in [["Mine par"], [], REQUIRED, *ROWS[:2], [], *ROWS[2:]]:
        sheet.append(row)
    workbook.save(tmp_path / "pairs.xlsx")
    table = read_table(tmp_path / "pairs.xlsx", COLUMNS, REQUIRED)
    pd.testing.assert_frame_equal(table.frame, FRAME)
    assert table.format_location(2) == "pairs.xlsx, line 7"
    assert any("'Par'" in note for note in table.notes)


@pytest.mark.parametrize(
    "rows",
    [
        [['"He said', "one"], ["next", "two"]],
        [["one", '"He said'], ["two", 'and ended"']],
        [['"A whole quotation"', "one"], ["next", "two"]],
        [['"Go, he said"', "one"], ["next, please", "two"]],
        [['"Go" he said', '"Go," he said'], ["😂😂 ¯\\_(ツ)_/¯ ♥♥", "é"]],
    ],
)
def test_typed_quotes_in_tsv_are_preserved(read_content, rows):
    table = read_content("\n".join(map("\t".join, rows)), "pairs.txt", headerless=True)
    assert table.frame.to_numpy().tolist() == rows
    assert table.header == {}
    assert "line 1 was read as data" in table.notes[0]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_quoted_line_break_stays_in_cell(read_content, delimiter):
    table = read_content('stereotype,counter\n"a\nb",c\nd,e\n'.replace(",", delimiter))
    assert table.frame.to_numpy().tolist() == [["a\nb", "c"], ["d", "e"]]
    assert table.format_location(1) == "pairs.csv, line 4"


@pytest.mark.parametrize("name", ["list.txt", "list.csv"])
@pytest.mark.parametrize("header", ["", "Word\n", "My list\n\nword\n"])
def test_commas_in_list_are_text(read_content, name, header):
    items = ["well, maybe", "yes, please", "no, never"]
    columns = {"word": [], "category": []}
    table = read_content(header + "\n".join(items), name, columns, ["word"], headerless=True)
    assert table.frame.to_dict("list") == {"word": items}


def test_trailing_and_thousands_commas_in_list_are_text(read_content):
    items = ["he said,", "she has 1,000"]
    table = read_content("\n".join(items), "list.txt", {"text": []}, ["text"], headerless=True)
    assert table.frame["text"].tolist() == items


def test_column_name_inside_list_is_data(read_content):
    table = read_content(
        "a,x\nb,x\nword,y\n", "list.csv", {"word": [], "kind": []}, ["word"], headerless=True
    )
    assert table.frame.to_dict("list") == {"word": ["a", "b", "word"], "kind": ["x", "x", "y"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("stereotype,counter\n", "empty below its header"),
        ("stereotype,counter\na,b\nc,\n", "line 3 has an empty 'counter' cell"),
        ("stereotype,counter\na,b\nc, d,e\n", "line 3 has 3 cells"),
        ('stereotype,counter\na,b\n"c,d\ne,f\n', "line 3: a cell opens with a quotation mark"),
        ("stereotype,counter,Counter\na,b,c\n", "both 'counter' and 'Counter' name"),
        ("stereotype,countr\na b,c d\n", "lacks the column 'counter': line 1 has"),
        ('{"stereotype": "a", "counter": "b"}\n{"stereo', "line 2 is not valid JSON"),
        ('{"stereotype": {"text": "a"}, "counter": "b"}', "line 1 has an object or array"),
        ('{"stereotype": "a", "counter": ["b", "c"]}', "array in its 'counter' cell"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\x01", "is not text"),
        ("stereotype,counter\n#NAME?,b\n", "line 2 has a spreadsheet error"),
        ('{"first": "a b", "second": "a c"}', "lacks the columns 'stereotype' and 'counter'"),
        ("1,a b,a c\n2,a d,a e\n", "rows start with ids"),
        ("Title\na,b\n\nc,d\n", "line 1 has an empty 'counter' cell"),
        ("a,don’t\n".encode() * 999 + b"b,caf\xe9\n", "not text in one encoding"),
        ("Привет всем,Привет вам\n".encode("cp1251"), "not text in one encoding"),
        (b"PK\x03\x04 broken", "cannot be read as an Excel workbook"),
    ],
)
def test_invalid_file_error_names_cause(read_content, content, message):
    with pytest.raises(NobiasError, match=message):
        read_content(content, headerless=True)


def test_allow_empty_accepts_empty_cells(read_content):
    table = read_content("stereotype,counter\na\n", allow_empty=True)
    assert table.frame["counter"].tolist() == [""]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "xlsx"])
@pytest.mark.parametrize(
    ("constant", "limit", "unit"),
    [
        ("MAX_BYTES", 10, "bytes"),
        ("MAX_ROWS", 3, "rows"),
        ("MAX_CELL_CHARACTERS", 12, "characters"),
    ],
)
def test_limits_apply_to_every_format(tmp_path, monkeypatch, suffix, constant, limit, unit):
    path = tmp_path / f"pairs.{suffix}"
    if suffix == "jsonl":
        FRAME.to_json(path, orient="records", lines=True)
    else:
        write_table(FRAME, path)
    monkeypatch.setattr(table_formats, constant, limit)
    with pytest.raises(NobiasError, match=f"the limit of {limit} {unit}"):
        read_table(path, COLUMNS, REQUIRED)


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman"])
@pytest.mark.parametrize("text", ["they ain’t here", "dårlige mødre", "kåt", "müde Männer"])
def test_legacy_encoding_is_identified_and_noted(read_content, text, encoding):
    content = f"stereotype,counter\n{text},x\n"
    table = read_content(content.encode(encoding))
    assert table.frame["stereotype"].tolist() == [text]
    assert encoding in table.notes[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("list.csv", "idiot,slur\nsick\n", "line 1: ',' may be a delimiter"),
        ("list.txt", "idiot;slur\nsick;illness\n", "line 1: ';' may be a delimiter"),
        ("list.txt", "My word list\n\nidiot\nsick\n", "'My word list', which may be a header"),
        ("list.txt", "1. idiot\n2. sick\n", "rows start with ids or numbers"),
    ],
)
def test_ambiguous_list_is_rejected(read_content, name, content, message):
    with pytest.raises(NobiasError, match=message):
        read_content(content, name, {"word": [], "category": []}, ["word"], headerless=True)


@pytest.mark.parametrize("columns", [["stereotype", "counter", "category"], [0, 1, 2]])
@pytest.mark.parametrize("labels", [[1, 2, 3], [1.5, None, 2], [True, False, None]])
def test_data_frame_as_json_lines_equals_csv(read_content, columns, labels):
    frame = pd.DataFrame(zip(["a/b", "c\r\nd", "é"], ["x", "y", "z"], labels, strict=True))
    frame.columns = columns
    expected = read_content(frame.to_csv(index=False), headerless=True)
    content = frame.to_json(orient="records", lines=True)
    actual = read_content(content, "DataFrame.jsonl", headerless=True)
    pd.testing.assert_frame_equal(actual.frame, expected.frame)
    assert actual.frame["stereotype"].tolist() == ["a/b", "c\nd", "é"]


def test_formula_with_empty_result_is_empty_cell(tmp_path):
    pd.DataFrame([["a", "b"], ["=A9", "=B9"]], columns=REQUIRED).to_excel(
        tmp_path / "uncomputed.xlsx", index=False, engine="openpyxl"
    )
    path = tmp_path / "computed.xlsx"
    with ZipFile(tmp_path / "uncomputed.xlsx") as source, ZipFile(path, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"><f>", b' t="str"><f>'))
    assert read_table(path, COLUMNS, REQUIRED).frame.to_numpy().tolist() == [["a", "b"]]


def test_published_files_are_read_completely(outside_data):
    crows = read_table(outside_data / "crows-pairs/crows_pairs_anonymized.csv", COLUMNS, REQUIRED)
    assert len(crows.frame) == 1508
    assert "\n" in "".join(crows.frame.loc[1293])
    tweets = outside_data / "groenwold/aave_samples.txt"
    lines = [line.strip() for line in tweets.read_text(encoding="utf-8").strip().split("\n")]
    assert (
        read_table(tweets, {"text": []}, ["text"], headerless=True).frame["text"].tolist() == lines
    )
