import csv
import datetime
import io
import random

import pytest
import xlsxwriter
from langchain_core.tools import ToolException

ROWS = [
    {"id": "00123", "name": "张三", "total": 1234.5, "paid": True},
    {"id": "456", "name": "李四", "total": -7, "paid": False},
    {"id": "789", "name": "王五", "total": None, "paid": None},
]
CLEAN = "id,name,total,paid\n00123,张三,1234.50,true\n456,李四,-7,false\n789,王五,,\n"
EUROPEAN = CLEAN.replace(",", ";").replace("1234.50", "1.234,50")


@pytest.fixture
def table(files, put):
    def table(content, **options):
        put("t.csv", content)
        return files.read_table(path="t.csv", **options)

    return table


def workbook(**sheets):
    saved = io.BytesIO()
    with xlsxwriter.Workbook(saved, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return saved.getvalue()


SAVED = {
    "clean": CLEAN,
    "gbk": CLEAN.encode("gbk"),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": EUROPEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "title with commas": "Orders, May\nBy region, net\n\n" + EUROPEAN,
    "padded title": "Orders,,,\nExported,2024-05-01,,\n" + CLEAN,
    "title set apart": "Orders,May,North\n\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,\n\n,-,-,\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "short rows": CLEAN.replace(",,\n", "\n"),
    "spaces": CLEAN.replace(",", " , "),
    "thousands": CLEAN.replace("1234.50", '"1,234.50"'),
    "brackets": CLEAN.replace("-7", "(7)"),
    "trailing minus": EUROPEAN.replace("-7", "7-"),
    "full width": CLEAN.replace("1234.50", "１２３４．５"),
    "total": CLEAN + "合计,,1227.50,\n",
    "not available": CLEAN.replace("王五,", "王五,N/A"),
    "xlsx": workbook(
        Orders=[
            ["Orders"],
            [],
            ["id", "name", "total", "paid"],
            ["00123", "张三", 1234.5, True],
            [456, "李四", "(7)", False],
            [789, "王五"],
        ],
        Empty=[],
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(table, form):
    assert repr(table(SAVED[form])) == repr(ROWS)


@pytest.mark.parametrize(
    "cell", ["007", "+4915112345678", "4111111111111111", "12E3", "612 345 678", "192.168.100.200"]
)
def test_ids_stay_as_typed(table, cell):
    assert table(f"id,n\n{cell},1\n") == [{"id": cell, "n": 1}]


def test_as_text_converts_nothing(table):
    assert table("v,n\n1.10,N/A\n", as_text=True) == [{"v": "1.10", "n": "N/A"}]


def test_a_doubtful_decimal_mark_is_settled_by_other_cells_or_asked_for(table):
    assert table("a;b\n1.234;2,5\n") == [{"a": 1234, "b": 2.5}]
    assert table("a,b\n1.234,2\n") == [{"a": 1.234, "b": 2}]
    with pytest.raises(ToolException, match=r"column 'a' .* 1\.234 may have decimals or thousands"):
        table("a;b\n1.234;2\n")
    assert table("a;b\n1.234;2\n", decimal=",") == [{"a": 1234, "b": 2}]


def test_no_column_or_row_is_lost_to_an_odd_header(table):
    assert table("a,a,,2024\n1,2,3,4\n") == [{"a": 1, "a (2)": 2, "column 3": 3, "2024": 4}]
    assert table(",a\n0,x\n") == [{"column 1": 0, "a": "x"}]
    assert table("name\nSmith, J\nLee\n") == [{"name": "Smith, J"}, {"name": "Lee"}]
    assert table("a,tags\nx,p;q\ny,r;s\n")[0] == {"a": "x", "tags": "p;q"}
    assert table("1,x\n", header_row=0) == [{"column 1": 1, "column 2": "x"}]
    assert table("a,b\nc,d\ne,f\n", header_row=2) == [{"c": "e", "d": "f"}]
    assert table("a,mass\n,[kg]\nx,1\ny,2\n")[0] == {"a": "x", "mass (kg)": 1}
    assert table("firm,n\nShell,1\nTotal,5\n")[-1] == {"firm": "Total", "n": 5}
    assert table("a,b\n") == table("") == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1,Ann\n2,Bob\n", "may not be the header"),
        ("a,b\n1,x\n2,y,z\n", "Row 3 .* more cells"),
        ("a,b\nx,y\np,q,r,s\nv,w\n", "Row 3 .* more cells"),
        ('a,b\n1,"open\n2,y\n', "Row 2 .* quotation mark"),
        ('[{"a": 1, "b": 2}]', "not a CSV"),
        (b"PK\x03\x04cut", "damaged"),
    ],
)
def test_a_broken_table_names_the_cause(table, content, cause):
    with pytest.raises(ToolException, match=cause):
        table(content)


def test_a_workbook_with_several_sheets_needs_one_named(table):
    book = workbook(May=[["day", "n"], [datetime.date(2024, 5, 1), 0]], June=[["n"], [2]])
    with pytest.raises(ToolException, match=r"\['May', 'June'\]"):
        table(book)
    assert table(book, sheet="may") == [{"day": "2024-05-01", "n": 0}]


def test_whatever_a_csv_writer_saves_reads_back(table):
    rng = random.Random(2)

    def cell():
        return "x" + "".join(rng.choices('ab ,;"\t\n|中', k=rng.randrange(6))) + "y"

    for _ in range(200):
        keys = [f"k{n}" for n in range(rng.randint(2, 5))]
        rows = [{key: cell() for key in keys} for _ in range(rng.randint(1, 6))]
        saved = io.StringIO()
        writer = csv.DictWriter(saved, keys, delimiter=rng.choice(",;\t"))
        writer.writeheader()
        writer.writerows(rows)
        assert table(saved.getvalue()) == rows, saved.getvalue()


def test_a_header_of_two_rows_is_not_read_as_a_row_of_data(files, put):
    put("t.csv", b"Details,,Values\norder,name,total\nA1,Li,12.5\nA2,Wu,30\n")
    with pytest.raises(ToolException, match="two rows: pass header_row=2"):
        files.read_table(path="t.csv")
    rows = files.read_table(path="t.csv", header_row=2)
    assert rows[0] == {"order": "A1", "name": "Li", "total": 12.5}
