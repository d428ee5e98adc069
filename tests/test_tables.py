import csv
import datetime
import io

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mintood.extract.sources.formats.reader import TableReader
from mintood.runtime.errors import MintoodError
from mintood.runtime.tables import read_delimited
from mintood.runtime.text import read_text

read_table = TableReader().read

HEADER = ["id", "text", "label"]
ROWS = [["007", "Café, s\u2019il vous plaît", "a"], ["8", '"No" she said', "b"], ["9", "NA", ""]]


def spelt(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def read(path, content=None):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    table = read_table(path)
    return [table.header, *(cells for _, cells in table.rows)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("above", ["", "sep={}\r\n", "Our clips, 2026\r\n\r\n"])
def test_saved_in_any_way(tmp_path, encoding, delimiter, above):
    rows = [HEADER, ROWS[0], [], ["", "", ""], HEADER, *ROWS[1:]]
    text = above.format(delimiter) + spelt(rows, delimiter=delimiter)
    assert read(tmp_path / "t.CSV", text.encode(encoding)) == [HEADER, *ROWS]


@pytest.mark.parametrize(
    ("words", "encoding"),
    [
        ("Moë Lütä-Seçtîlô", "utf-8"),
        ("ok 👨\u200d🔧 ✅", "utf-8"),
        ("não é você", "cp1252"),
        ("it\u2019s fine", "cp1252"),
        ("Dzień dobry, proszę zażółć gęślą", "cp1250"),
        ("Привет, как дела сегодня", "cp1251"),
        ("你好 我想查询我的账户余额", "gb18030"),
    ],
)
def test_a_few_foreign_letters_are_not_taken_for_another_script(tmp_path, words, encoding):
    text = f"file_name,text,label\na.wav,{words},greet\nb.wav,thank you,thank\n"
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "t.csv")[0] == text


def test_what_was_assumed_is_noted(tmp_path):
    (tmp_path / "t.csv").write_bytes(
        "Export\nid,text,label\n1,très déçu à Orléans\n".encode("cp1252")
    )
    assert read_table(tmp_path / "t.csv").notes == [
        "t.csv: read as Windows-1252; if 'très' is misspelt, save the file as UTF-8",
        "t.csv: the header is on line 2",
        "t.csv: cells missing at the end of line 3 are taken as empty",
    ]


@pytest.mark.parametrize(
    "texts",
    [['"open', "between", 'shut"'], ['"No" she said', '"Yes"'], ['"Yes"'], ['"never shut', "b"]],
)
def test_unquoted_tsv_keeps_its_quotation_marks(tmp_path, texts):
    rows = [HEADER, *([str(n), text, "x"] for n, text in enumerate(texts))]
    assert read(tmp_path / "t.tsv", "".join("\t".join(row) + "\n" for row in rows)) == rows


def test_one_column_is_not_cut_at_its_commas(tmp_path):
    assert read(tmp_path / "t.csv", 'text\nwell, no\n"yes, ok"\n') == [
        ["text"],
        ["well, no"],
        ["yes, ok"],
    ]


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    texts=st.lists(st.text('aé ",;\t\n', max_size=6).map(str.strip), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_csv_writes_is_read_back(tmp_path_factory, texts, delimiter, quoting):
    rows = [HEADER, *([str(n), text, "x"] for n, text in enumerate(texts))]
    path = tmp_path_factory.getbasetemp() / ("t.tsv" if delimiter == "\t" else "t.csv")
    assert read(path, spelt(rows, delimiter=delimiter, quoting=quoting)) == rows


def test_json_lines(tmp_path):
    text = '{"id": 7.0, "text": null}\n\n{"id": "007", "label": ["é"], "text": "a\u2028b"}\n'
    assert read(tmp_path / "t.jsonl", text) == [HEADER, ["7", "", ""], ["007", "a\u2028b", "é"]]


def test_excel_cells_read_as_they_show(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet("Clips")
    for row in ["Title"], HEADER, [7.0, datetime.time(0, 1, 2, 500000)], [7, 1.5, "a"]:
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx") == [HEADER, ["7", "00:01:02.500000", ""], ["007", "1.5", "a"]]

    book.create_sheet("More").append(HEADER)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(MintoodError, match="sheets Clips, More"):
        read(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "id,text\n1,a\n2,well, no\n", "line 3 has 3 cells"),
        ("t.csv", 'id,text\n1,"a, b"\n2,"open\n3,c\n', "line 3: a quotation mark"),
        ("t.csv", b"\0\1\2\3" * 9, "Save it as UTF-8"),
        ("t.jsonl", '{"id": 1}\n[2]\n', "line 2 is not a valid JSON object"),
        ("t.jsonl", '{"id": "\\ud800"}\n', "line 1"),
        ("t.xlsx", "id,text\n", "not an Excel workbook"),
        ("t.xls", "", "Save it as .csv or .xlsx"),
    ],
)
def test_refusals_name_the_cause(tmp_path, name, content, message):
    with pytest.raises(MintoodError, match=message):
        read(tmp_path / name, content)


def test_a_table_pasted_with_its_fences(tmp_path):
    (path := tmp_path / "a.csv").write_text("```csv\ntext,label\nhello,greet\n```\n")
    table = read_delimited(path)
    assert (table.header, table.rows) == (["text", "label"], [(3, ["hello", "greet"])])
