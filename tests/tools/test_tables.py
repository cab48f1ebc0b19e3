import csv
import datetime
import io
import random
import re
import struct
import zipfile

import pytest
import xlsxwriter
from langchain_core.tools import ToolException

from planloom.remarks import collecting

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
    "total with other cells": CLEAN + "Grand total,all,1227.50,true\n",
    "total and footer": CLEAN + "Total,,1227.50,\nSigned by the clerk\n",
    "total first": CLEAN.replace("paid\n", "paid\nTotal,,1227.5,\n"),
    "subtotals": CLEAN.replace("789", "小计,,1227.5,\n789") + "合 计,,1227.5,\n",
    "notes below": CLEAN + "\nSource: the shop,,,\nAll figures are net,,,\n",
    "wide notes above": "Orders\nMade by,the shop,,Draft\nSite,North\n" + CLEAN,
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
    assert table("a,n,mass\n,-,kg\nx,1,1\ny,2,2\n")[0] == {"a": "x", "n": 1, "mass (kg)": 1}
    assert list(table(",2023,,2024\nshop,Q1,Q2,Q1\nx,1,2,3\n")[0])[2:] == ["2023 Q2", "2024 Q1"]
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


def test_what_is_left_out_is_reported(table):
    with collecting() as remarks:
        assert table("May orders\n" + CLEAN + "Total,,1227.5,\nNote: net\n") == ROWS
    assert re.findall(r"row \d '.*'", "\n".join(remarks)) == [
        "row 1 'May orders'",
        "row 6 'Total | 1227.5'",
        "row 7 'Note: net'",
    ]


@pytest.mark.parametrize(
    ("content", "guessed", "options", "settled"),
    [
        ("a@x.example\nb@x.example\n", 2, {"header_row": 1}, 1),
        ("2024-05-01,open\n2024-05-02,shut\n", 2, {"header_row": 0}, 2),
        ("Details,,Values\norder,name,total\nA1,Li,12\nA2,Wu,3\n", 2, {"header_row": 1}, 3),
        ("firm,n\nShell,1\nTotal,5\n", 2, {"last_row": 3}, 2),
        ("shop,n\nx,100\ny,50\n,150\n", 2, {"last_row": 4}, 3),
        ("shop,n\nx,100\ny,50\nz,1\nAll shops,151\n", 3, {"last_row": 5}, 4),
        ("shop,n\nx,1\ny,5\nPrinted today,\n", 2, {"last_row": 4}, 3),
        ("shop,n\nx,1\ny,5\n\nvan,km\np,3\nq,4\nr,9\n", 2, {"last_row": 2}, 1),
    ],
)
def test_a_close_call_is_reported_or_refused(table, content, guessed, options, settled):
    (argument,) = options
    with pytest.raises(ToolException, match=argument):
        table(content)
    with collecting() as remarks:
        assert len(table(content)) == guessed
    assert any(argument in remark for remark in remarks)
    assert len(table(content, **options)) == settled


@pytest.mark.parametrize(
    "content",
    [
        "id,text\n1,The total was wrong\n2,ok\n3,sum of parts\n",
        "name,rating,score\nAnn,Good,4\nBob,Poor,2\nCy,Average,3\n",
        "id,name,n\n1,Ann,3\n2,Bob,5\n3,,\n",
        "text\nfine\nok\nNote: this one is a good deal longer than the others\n",
        "shop,2023,2024\nx,1,1\ny,2,2\nz,3,3\n",
    ],
)
def test_data_that_resembles_a_total_or_a_note_is_kept(table, content):
    assert len(table(content)) == 3


def test_versions_are_not_numbers(table):
    assert table("version,price\n1.10,1.10\n2.3,2.3\n")[0] == {"version": "1.10", "price": 1.1}
    doubtful = "python,n\n3.9,1\n3.10,2\n"
    with pytest.raises(ToolException, match="may be versions"):
        table(doubtful)
    assert table(doubtful, as_text=["python"])[1] == {"python": "3.10", "n": 2}
    assert table(doubtful, decimal=".")[1] == {"python": 3.1, "n": 2}


def test_a_date_that_lost_its_format_is_not_passed_off_as_a_number(table):
    with pytest.raises(ToolException, match="days since 1899-12-30"):
        table("order date,n\n45352,1\n")


def test_a_cell_reads_as_its_format_pads_it_and_a_merged_label_fills_its_rows(table):
    saved = io.BytesIO()
    with xlsxwriter.Workbook(saved) as book:
        sheet = book.add_worksheet()
        sheet.write_row(2, 1, ["area", "zip", "invoice", "price"])
        sheet.merge_range(3, 1, 4, 1, "North")
        for column, code in enumerate(["00000", '"A-"00\\-00', "0.00"], 2):
            sheet.write_column(3, column, [2134, 12345], book.add_format({"num_format": code}))
    assert table(saved.getvalue()) == [
        {"area": "North", "zip": "02134", "invoice": "A-21-34", "price": 2134},
        {"area": "North", "zip": "12345", "invoice": "A-123-45", "price": 12345},
    ]


@pytest.mark.parametrize("stored", [0, ""])
def test_a_formula_that_was_never_calculated_is_neither_zero_nor_empty(table, stored):
    def book(value):
        saved = io.BytesIO()
        with xlsxwriter.Workbook(saved) as made:
            sheet = made.add_worksheet()
            sheet.write_row(0, 0, ["n", "double"])
            sheet.write(1, 0, 4)
            sheet.write_formula(1, 1, "=A2*2", None, value)
        return saved.getvalue()

    assert table(book(8)) == [{"n": 4, "double": 8}]
    with pytest.raises(ToolException, match="no value for 1 formulas"):
        table(book(stored))
    assert table(book(stored), as_text=True) == [{"n": "4", "double": "=A2*2"}]


def test_zip_headers_that_disagree_do_not_matter(table):
    data = bytearray(SAVED["xlsx"])
    for entry in zipfile.ZipFile(io.BytesIO(data)).infolist():
        struct.pack_into("<HH", data, entry.header_offset + 10, 1, 34)
    assert table(bytes(data)) == ROWS


def test_a_profile_describes_each_column(files, put):
    put("t.csv", "city,n\nOslo,1\nOslo,2.5\nRome,\n")
    profile = files.profile_table(path="t.csv")
    city, n = profile["columns"]
    assert (profile["rows"], city["type"], city["common"]) == (3, "str", {"Oslo": 2, "Rome": 1})
    assert (n["type"], n["missing"], n["min"], n["max"], n["mean"]) == ("float", 1, 1, 2.5, 1.75)
