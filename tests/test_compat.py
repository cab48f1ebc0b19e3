"""The private and beta names of LangGraph and LangChain, and the one file that imports them.

This reads the source and never imports Planloom, which is what breaks when a name has moved.
"""

import ast
import inspect
import pkgutil
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "planloom"
COMPAT = PACKAGE / "compat.py"
LIBRARIES = ("langgraph", "langchain")
BETA = ("langgraph.channels.delta", "langgraph.channels.DeltaChannel")

REACHED_THROUGH_OBJECTS = [
    "langchain.agents.middleware.types.OmitFromSchema",
    "langchain.agents.middleware.ToolSearchMiddleware._catalog",
    "langchain.agents.middleware.ToolSearchMiddleware._supplied",
    "langchain.agents.middleware.ToolSearchMiddleware._asupplied",
    "langgraph.pregel.Pregel._resolve_checkpointer",
    "langgraph.checkpoint.base.BaseCheckpointSaver.aget_delta_channel_history",
    "langgraph.checkpoint.postgres.aio.AsyncPostgresSaver._cursor",
]
PARAMETERS = {
    "langchain.agents.middleware.types.OmitFromSchema": "input output",
    "langgraph.channels.delta.DeltaChannel": "reducer typ snapshot_frequency",
    "langgraph.graph.message.push_message": "state_key",
    "langgraph.checkpoint.postgres.aio.AsyncPostgresSaver._cursor": "pipeline",
    "langgraph._internal._scratchpad.PregelScratchpad": (
        "step stop call_counter interrupt_counter get_null_resume resume subgraph_counter"
    ),
}


def library_names(file):
    """What a file imports from those libraries, and the attributes that it reads of them."""
    nodes, imported = list(ast.walk(ast.parse(file.read_text(encoding="utf-8")))), {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {each.asname or each.name: module + each.name for each in node.names}
    attributes = {
        f"{imported[node.value.id]}.{node.attr}"
        for node in nodes
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in imported
    }
    return sorted(n for n in {*imported.values(), *attributes} if n.startswith(LIBRARIES))


def is_unstable(name):
    private = (part.startswith("_") and not part.endswith("__") for part in name.split("."))
    return any(private) or name.startswith(BETA)


def find(name):
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        pytest.fail(f"{name} has moved or gone", pytrace=False)


@pytest.mark.parametrize("name", sorted({*library_names(COMPAT), *REACHED_THROUGH_OBJECTS}))
def test_the_name_is_where_planloom_looks_for_it(name):
    found = find(name)
    if name in PARAMETERS:
        assert set(PARAMETERS[name].split()) - inspect.signature(found).parameters.keys() == set()


def test_a_checkpoint_still_counts_the_changes_since_its_snapshot():
    metadata = find("langgraph.checkpoint.base.CheckpointMetadata")
    assert "counters_since_delta_snapshot" in metadata.__annotations__


def test_only_compat_imports_a_private_or_beta_name():
    users = {
        file.relative_to(PACKAGE).as_posix(): names
        for file in PACKAGE.rglob("*.py")
        if (names := list(filter(is_unstable, library_names(file))))
    }
    assert users.pop("compat.py") and users == {}
