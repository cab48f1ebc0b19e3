"""What `write_table` writes, `read_table` reads."""

import pytest


@pytest.mark.parametrize("cell", ["x;y;z", "x|y|z", "x\ty\tz", "x,y,z"])
def test_a_single_column_keeps_cells_that_hold_a_delimiter(files, cell):
    rows = [{"tags": cell}, {"tags": cell.upper()}]
    files.write_table(path="t.csv", rows=rows)
    assert files.read_table(path="t.csv") == rows


@pytest.mark.parametrize("cell", ["=1", " =1", "\t=1", "'=1"])
def test_the_guard_against_formulas_is_taken_off_again(files, cell):
    files.write_table(path="t.csv", rows=[{"a": cell, "n": 1}, {"a": "b", "n": 2}])
    assert files.read_table(path="t.csv")[0]["a"].strip() == cell.strip()
