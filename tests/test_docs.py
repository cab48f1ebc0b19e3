import ast
import asyncio
import inspect
import json
import re
from pathlib import Path

import pytest

from planloom import PlanError, Settings, Step, create_plan_agent
from planloom.testing import ScriptedModel
from tests.postgres import postgres_url  # noqa: F401
from tests.test_layers import LAYERS

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/README.md")])
TEXTS = {str(page.relative_to(ROOT)): page.read_text(encoding="utf-8") for page in PAGES}
ARCHITECTURE = TEXTS["docs/architecture.md"]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
REPLIES = re.compile(
    r"^<!-- replies: ([^\n]*) -->$|^<!-- reply -->\n(```plan\n.*?^```)", re.DOTALL | re.MULTILINE
)


def replies_in(text):
    for listed, shown in REPLIES.findall(text):
        yield from json.loads(listed) if listed else [shown]


@pytest.mark.parametrize("page", [page for page, text in TEXTS.items() if EXAMPLE.search(text)])
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    if 'environ["POSTGRES_URL"]' in TEXTS[page]:
        monkeypatch.setenv("POSTGRES_URL", request.getfixturevalue("postgres_url"))
    model = ScriptedModel(*replies_in(TEXTS[page]))
    monkeypatch.setattr("planloom.llm.client.chat_model", lambda name: model)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for source in EXAMPLE.findall(TEXTS[page]):
        result = eval(compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if inspect.iscoroutine(result):
            asyncio.run(result)
    assert len(model.requests) == len(model.replies)


@pytest.mark.parametrize("page", TEXTS)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", TEXTS[page], flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_drawing_is_the_compiled_graph():
    ends = {"__start__": "start", "__end__": "done"}
    edges = {
        (ends.get(edge.source, edge.source), edge.data or "", ends.get(edge.target, edge.target))
        for edge in create_plan_agent().get_graph().edges
    }
    assert set(re.findall(r"(\w+) -->(?:\|(.*)\|)? (\w+)", ARCHITECTURE)) == edges


def test_the_layout_lists_the_layers_from_the_top():
    table = ARCHITECTURE.partition("| Package |")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    assert [set(re.findall(r"\w+", row)) for row in reversed(rows)] == LAYERS


def test_the_files_and_functions_that_the_architecture_names_exist():
    package = ROOT / "planloom"
    files = re.findall(r"`([\w/]+\.py)`", ARCHITECTURE)
    assert [file for file in files if not (package / file).exists()] == []
    stops = re.findall(r"^\| \d \| `(.*?)` \| (.*?) \|", ARCHITECTURE, re.MULTILINE)
    assert stops
    for file, functions in stops:
        for name in re.findall(r"(\w+)`", functions):
            assert f"def {name}(" in (package / file).read_text(encoding="utf-8")


def test_every_setting_is_listed_with_its_default():
    listed = re.findall(r"^\| `(\w+)` \| `(.*?)` \|", TEXTS["docs/settings.md"], re.MULTILINE)
    assert {name: ast.literal_eval(default) for name, default in listed} == Settings().model_dump()


def test_the_modules_listed_are_those_of_the_sandbox():
    rows = re.findall(r"^\| (?:Need no import|Can be imported) (.*)", TEXTS["docs/plans.md"], re.M)
    ready, others = (re.findall(r"`(.*?)`", row) for row in rows)
    graph = create_plan_agent()
    plan = [*(f"assert {name}" for name in ready), *(f"import {name}" for name in others)]
    assert graph.invoke({"plan": "\n".join(plan)})["outcome"]["status"] == "done"
    with pytest.raises(PlanError) as refused:
        graph.invoke({"plan": "import socket"})
    assert str(refused.value).endswith(f"has {', '.join(sorted(ready + others))}")


def test_every_field_of_a_step_is_described():
    assert Step.model_fields.keys() - set(re.findall(r"`(\w+)`", TEXTS["docs/plans.md"])) == set()
