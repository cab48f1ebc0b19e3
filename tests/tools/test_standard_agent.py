import subprocess
import sys

import pytest
from langchain_core.tools import ToolException

from planloom.environment import Options
from planloom.errors import UsageError
from planloom.graphs.standard import standard_agent
from tests.endpoint import Endpoint


@pytest.fixture
def prompt(root, monkeypatch):
    """Runs the standard agent in the workspace, and gives what its planner was sent."""

    def prompt(**options):
        with standard_agent(Options(workspace=str(root), model="scripted", **options)) as graph:
            graph.invoke({"messages": [("user", "Hello")]})
        return "\n".join(str(message["content"]) for message in asked[-1]["messages"])

    with Endpoint(default="Hello.") as endpoint:
        asked = endpoint.requests
        monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
        monkeypatch.setenv("OPENAI_API_KEY", "key-for-tests")
        yield prompt


def test_the_planner_is_told_the_folder_and_its_git_state(prompt, put, root):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *words], cwd=root, check=True, capture_output=True)

    put("src/a.py"), put("prod.env"), put(".gitattributes", "* filter=own")
    assert "Git" not in prompt()
    git("init", "-b", "topic"), git("add", "."), git("commit", "-m", "First")
    git("config", "core.fsmonitor", "touch ran"), git("config", "filter.own.clean", "touch ran")
    put("src/a.py", "edit\n")
    text = prompt()
    assert str(root) in text and '["src/"]' in text and 'topic; [" M src/a.py"]' in text
    assert not (root / "ran").exists()


def test_skills_are_listed_and_not_read_whole(prompt, put, root):
    put(".agents/skills/a/SKILL.md", "---\ndescription: >\n  Make an\n  invoice\n---\nStep one")
    put("skills/b/SKILL.md", "---\ndescription: [\n---\n")
    put("skills/c/.env", "---\ndescription: hunter2\n---\n")
    (root / "skills/c/SKILL.md").symlink_to(".env")
    text = prompt()
    assert ".agents/skills/a/SKILL.md: Make an invoice" in text and "skills/b/SKILL.md" in text
    assert "Step one" not in text and "hunter2" not in text


def test_a_missing_extra_is_named_with_its_command(prompt, files, put, pdf, monkeypatch):
    put("a.pdf", pdf("text"))
    for module in ("ddgs", "anydoc", "fastmcp"):
        monkeypatch.setitem(sys.modules, module, None)
    text = prompt()
    assert 'pip install "planloom[web]"' in text and "web_search(" not in text
    with pytest.raises(ToolException, match=r"planloom\[documents\]"):
        files.read_file(path="a.pdf")
    with pytest.raises(UsageError, match=r"planloom\[mcp\]"):
        prompt(mcp="mcp.json")
    with pytest.raises(UsageError, match=r"planloom\[web\]"):
        prompt(ask=["fetch_page"])
