import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        (
            "todo_summary",
            ["Drafts: 2", "Answer: Send the invoice, and call the dentist at 15:30."],
        ),
        ("write_and_test", ["is_leap(1900) should be False", "Answer: The tests pass", "year % 400 == 0"]),
        (
            "react_or_auto",
            ["react: It is product. Model calls: 4.", "auto: It is product. Model calls: 1."],
        ),
    ],
)
def test_the_example_shows_what_it_says(name, lines, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    printed = capsys.readouterr().out
    assert [line for line in lines if line not in printed] == []
