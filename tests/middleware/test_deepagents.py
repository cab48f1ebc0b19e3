"""The file-system, skills and memory middleware of deepagents."""

import pytest
from deepagents.backends import FilesystemBackend, StateBackend
from deepagents.middleware import FilesystemMiddleware, MemoryMiddleware, SkillsMiddleware
from deepagents.middleware.summarization import SummarizationMiddleware

from planloom import UsageError
from tests.core.kit import THREAD, agent, answer, python, say, status
from tests.middleware.kit import fake


@pytest.fixture
def disk(tmp_path):
    return FilesystemBackend(root_dir=tmp_path, virtual_mode=True)


def test_files_in_the_state_are_seen_by_later_calls_and_turns():
    graph, _ = agent([], middleware=[FilesystemMiddleware(backend=StateBackend())], saved=True)
    plan = [
        '[write_file(f"/{n}.txt", f"note {n}") for n in "ab"]',
        'edit_file("/a.txt", "note", "memo")',
        'answer(read_file("/a.txt"))',
    ]
    state = graph.invoke({"plan": "\n".join(plan)}, THREAD)
    assert ("memo a" in answer(state), sorted(state["files"])) == (True, ["/a.txt", "/b.txt"])
    assert "note b" in answer(graph.invoke({"plan": 'answer(read_file("/b.txt"))'}, THREAD))


def test_an_edit_that_is_refused_is_a_failure_and_no_doubt(disk, tmp_path):
    (tmp_path / "a.txt").write_text("one", encoding="utf-8")
    graph, _ = agent([], middleware=[FilesystemMiddleware(backend=disk)])
    state = graph.invoke({"plan": 'edit_file("/a.txt", "two", "three")'})
    assert (status(state), state["outcome"]["writes"]) == ("failed", [])


def test_the_planner_is_told_of_skills_and_can_read_one(disk, tmp_path):
    (folder := tmp_path / "skills" / "refunds").mkdir(parents=True)
    skill = "---\nname: refunds\ndescription: How we refund\n---\nNever above 50."
    (folder / "SKILL.md").write_text(skill, encoding="utf-8")
    hooks = [
        SkillsMiddleware(backend=disk, sources=["/skills/"]),
        FilesystemMiddleware(backend=disk),
    ]
    plan = python('print(read_file("/skills/refunds/SKILL.md"))')
    graph, model = agent([], plan, "At most 50.", middleware=hooks)
    assert status(graph.invoke(say())) == "done"
    assert "How we refund" in model.prompts[0]
    assert "Never above 50." in model.prompts[1]


def test_memory_that_one_run_edits_reaches_the_next(disk, tmp_path):
    (tmp_path / "AGENTS.md").write_text("Drink: tea", encoding="utf-8")
    hooks = [
        MemoryMiddleware(backend=disk, sources=["/AGENTS.md"]),
        FilesystemMiddleware(backend=disk),
    ]
    plan = python('edit_file("/AGENTS.md", "tea", "coffee")')
    graph, model = agent([], plan, "Noted.", "Coffee.", middleware=hooks)
    graph.invoke(say("I now drink coffee."))
    graph.invoke(say("What do I drink?"))
    assert ("Drink: tea" in model.prompts[0], "Drink: coffee" in model.prompts[2]) == (True, True)


def test_a_large_result_stays_whole_for_the_plans_code():
    def export() -> list[int]:
        """Many numbers."""
        return list(range(50_000))

    graph, _ = agent([export], middleware=[FilesystemMiddleware(backend=StateBackend())])
    assert answer(graph.invoke({"plan": "answer(str(len(export())))"})) == "50000"


def test_a_huge_message_is_moved_to_a_file_that_the_plan_can_read():
    log = "line of log\n" * 20_000 + "disk full\n" + "line of log\n" * 20
    plan = python('found = grep("disk full")', "t = think('Why?', found)")
    hooks = [FilesystemMiddleware(backend=StateBackend())]
    graph, model = agent([], plan, "Disk.", "The disk.", "Yes.", saved=True, middleware=hooks)
    assert status(graph.invoke(say(log), THREAD)) == "done"
    state = graph.invoke(say("Sure?"), THREAD)
    (path,) = state["files"]
    assert all(path in prompt and len(prompt) < 30_000 for prompt in model.prompts)
    assert [each.text for each in state["messages"] if each.type == "human"] == [log, "Sure?"]


def test_summarization_by_position_is_refused_with_what_to_use():
    with pytest.raises(UsageError, match=r"langchain\.agents\.middleware"):
        agent([], middleware=[SummarizationMiddleware(fake(), backend=StateBackend())])
