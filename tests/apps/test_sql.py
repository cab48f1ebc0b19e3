"""An SQL assistant whose statements wait for approval."""

import contextlib
import sqlite3
from dataclasses import dataclass
from pathlib import Path

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.core.kit import THREAD, answer, asked, say
from tests.middleware.kit import tool_calls

RAISE = "update books set price = price + 1"


@dataclass
class Context:
    database: Path

    def run(self, sql):
        with contextlib.closing(sqlite3.connect(self.database)) as connection, connection:
            return connection.execute(sql).fetchall()


@tool
def schema(runtime: ToolRuntime[Context]) -> str:
    """The tables and their columns."""
    return "\n".join(sql for (sql,) in runtime.context.run("select sql from sqlite_master"))


@tool
def execute(sql: str, runtime: ToolRuntime[Context]) -> list:
    """Run a statement."""
    return runtime.context.run(sql)


def assistant(kit, model):
    return kit.create(
        model,
        [kit.read_only(schema), execute],
        system_prompt="Look at the schema first.",
        middleware=[HumanInTheLoopMiddleware({"execute": True}, description_prefix="Run this?")],
        context_schema=Context,
        checkpointer=InMemorySaver(),
    )


def edit(sql):
    return {"type": "edit", "edited_action": {"name": "execute", "args": {"sql": sql}}}


@pytest.mark.parametrize(
    ("decision", "prices"),
    [
        ({"type": "approve"}, [(11,), (21,)]),
        (edit(f"{RAISE} where id = 1"), [(11,), (20,)]),
        ({"type": "reject", "message": "Not today."}, [(10,), (20,)]),
    ],
    ids=["approve", "edit", "reject"],
)
def test_a_statement_runs_only_as_a_person_decides(kit, tmp_path, decision, prices):
    context = Context(tmp_path / "shop.db")
    context.run("create table books (id integer, price integer)")
    context.run("insert into books values (1, 10), (2, 20)")
    graph = assistant(kit, kit.model(("schema", {}), ("execute", {"sql": RAISE}), "That is all."))

    state = graph.invoke(say("Raise every price by 1."), THREAD, context=context)
    assert asked(state) == [{"sql": RAISE}]
    assert "Run this?" in state["__interrupt__"][0].value["action_requests"][0]["description"]
    assert "price integer" in kit.prompts[1]
    assert context.run("select price from books") == [(10,), (20,)]

    state = graph.invoke(Command(resume={"decisions": [decision]}), THREAD, context=context)
    assert context.run("select price from books") == prices
    assert [name for name, _ in tool_calls(state)] == ["schema", "execute"]
    assert answer(state).startswith("That is all.")
