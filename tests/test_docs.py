import ast
import asyncio
import inspect
import json
import re
from pathlib import Path

import pytest

from planloom import Settings, create_plan_agent
from planloom.testing import ScriptedModel
from tests.postgres import postgres_url  # noqa: F401

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/README.md")])
TEXTS = {str(page.relative_to(ROOT)): page.read_text(encoding="utf-8") for page in PAGES}
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page, text in TEXTS.items() if EXAMPLE.search(text)])
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    if 'environ["POSTGRES_URL"]' in TEXTS[page]:
        monkeypatch.setenv("POSTGRES_URL", request.getfixturevalue("postgres_url"))
    scripts = re.findall(r"^<!-- replies: (.*) -->$", TEXTS[page], re.MULTILINE)
    model = ScriptedModel(*(reply for script in scripts for reply in json.loads(script)))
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
        (ends.get(edge.source, edge.source), edge.data, ends.get(edge.target, edge.target))
        for edge in create_plan_agent().get_graph().edges
    }
    assert set(re.findall(r"(\w+) -->\|(.*)\| (\w+)", TEXTS["docs/architecture.md"])) == edges


def test_every_setting_is_listed_with_its_default():
    listed = re.findall(r"^\| `(\w+)` \| `(.*?)` \|", TEXTS["docs/settings.md"], re.MULTILINE)
    assert {name: ast.literal_eval(default) for name, default in listed} == Settings().model_dump()
