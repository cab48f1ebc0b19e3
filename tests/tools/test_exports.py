import csv
import datetime
import io
import re
import zipfile
from decimal import Decimal

import pytest
from langchain_core.tools import ToolException

TEXTS = ["=1+1", "@SUM(A1)", "-2+3", "'=x", "+4915112345678", "007", "{=A1}", "<r>a</r>", '甲,"乙"']
SALES = [
    {"城市": "北京", "_in": 3, "out": 1},
    {"城市": "$5 to $9", "_in": Decimal("4.5"), "out": None},
]


@pytest.mark.parametrize("path", ["a.csv", "a.tsv", "a.xlsx"])
def test_a_written_table_reads_back(files, path):
    rows = [{"text": text, "n": -n * 1.5, "ok": n > 3} for n, text in enumerate(TEXTS)]
    assert files.write_table(path=path, rows=rows)["path"] == path
    assert files.read_table(path=path) == rows


@pytest.mark.parametrize("path", ["a.csv", "a.xlsx"])
def test_values_keep_their_meaning(files, path):
    first = {"day": datetime.date(2024, 5, 1), "id": 10**17 + 1, "sum": Decimal("9.5")}
    files.write_table(path=path, rows=[first | {"gap": float("nan"), "tags": ["甲"]}])
    assert files.read_table(path=path) == [
        {"day": "2024-05-01", "id": str(10**17 + 1), "sum": 9.5, "gap": None, "tags": '["甲"]'}
    ]


def test_text_never_becomes_a_formula(files, root):
    rows = [{"=head": text} for text in TEXTS]
    files.write_table(path="a.csv", rows=rows)
    cells = [cell for (cell,) in csv.reader(io.StringIO((root / "a.csv").read_text("utf-8-sig")))]
    assert cells[:4] == ["'=head", "'=1+1", "'@SUM(A1)", "'-2+3"]
    files.write_table(path="a.xlsx", rows=rows)
    assert b"<f" not in zipfile.ZipFile(root / "a.xlsx").read("xl/worksheets/sheet1.xml")


def test_a_workbook_takes_sheets_and_a_chart_and_never_loses_a_sheet(files, root):
    chart = {"kind": "bar", "x": "城市", "y": "_in", "title": "销售额", "sheet": "汇总"}
    files.write_table(path="a.xlsx", rows={"明细": [{"n": 1}], "汇总": SALES}, chart=chart)
    drawn = zipfile.ZipFile(root / "a.xlsx").read("xl/charts/chart1.xml").decode()
    assert "销售额" in drawn and re.search(r"汇总'?!\$B\$2:\$B\$3", drawn)
    with pytest.raises(ToolException, match=r"drop its sheets \['明细'\]"):
        files.write_table(path="a.xlsx", rows={"汇总": SALES})


def test_approval_shows_the_first_rows_and_lapses_if_the_file_changes(files, put):
    args = {"path": "a.csv", "rows": [{"n": n} for n in range(1000)]}
    assert files.ask("write_table", **args) == "Create a.csv\n1,000 rows\nn\n0\n1\n2\n3\n4\n"
    put("a.csv", "old")
    shown = files.ask("write_table", **args)
    put("a.csv", "new")
    assert shown.startswith("Replace a.csv") and files.ask("write_table", **args) != shown


@pytest.mark.parametrize("kind", ["bar", "barh", "line", "scatter", "pie"])
def test_a_chart_shows_its_labels_as_they_are(files, root, kind):
    y = "_in" if kind == "pie" else ["_in", "out"]
    files.plot(path="a.svg", rows=SALES, kind=kind, x="城市", y=y, title="销售额")
    texts = set(re.findall(r">([^<]+)</text>", (root / "a.svg").read_text("utf-8")))
    assert texts >= {"销售额", "北京", "$5 to $9"}
    assert kind == "pie" or texts >= {"_in", "out", "城市"}


def test_a_png_chart_can_be_looked_at(files):
    files.plot(path="a.png", rows=SALES, kind="hist", x="_in")
    assert files.read_file(path="a.png")[0]["mime_type"] == "image/png"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"y": "total"}, "no column 'total'"),
        ({"y": "城市"}, "convert it to numbers"),
        ({"y": None}, "needs `y`"),
        ({"rows": []}, "at least one row"),
        ({"kind": "pie"}, "no negative or missing"),
        ({"path": "a.jpg"}, "use .png or .svg"),
        ({"path": "a.png", "x": "_in", "title": "\U00016fe4"}, "No installed font"),
    ],
)
def test_a_chart_that_would_be_wrong_is_not_drawn(files, root, args, cause):
    with pytest.raises(ToolException, match=cause):
        files.plot(
            **{"path": "a.svg", "rows": SALES, "kind": "bar", "x": "城市", "y": "out"} | args
        )
    assert not list(root.iterdir())
