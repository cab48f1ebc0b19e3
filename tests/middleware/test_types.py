"""What a user's type checker sees."""

import re
from pathlib import Path

from mypy import api

PROGRAM = """
from langchain.agents.middleware import PIIMiddleware
from planloom import create_plan_agent

graph = create_plan_agent("model", middleware=[PIIMiddleware("email")], max_rounds=3)
state = graph.invoke({"messages": [("user", "Hello")]})
text: str = state["messages"][-1].text
status: str = state["outcome"]["status"]
count: int = state["outcome"]["status"]  # wrong
state["outcom"]  # wrong
create_plan_agent("model", max_round=3)  # wrong
create_plan_agent("model", mode="fast")  # wrong
"""


def test_a_type_checker_knows_the_result_and_the_settings(monkeypatch, tmp_path):
    monkeypatch.chdir(Path(__file__).parents[2])  # where the cache of the project's own check is
    (file := tmp_path / "program.py").write_text(PROGRAM, encoding="utf-8")
    found, *_ = api.run([str(file)])
    wrong = [at for at, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")]
    assert [int(at) for at in re.findall(r"program.py:(\d+): error", found)] == wrong, found
