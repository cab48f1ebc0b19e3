import pytest

from planloom import create_plan_agent, read_only
from planloom.testing import ScriptedModel
from planloom.tools.files import file_tools

PLAN = """```plan
listed = list_files()
whole = read_file("whole.txt")
part = read_file("part.txt", start_line=4, end_line=5)
more = read_file("part.txt", start_line=6, end_line=6, line_numbers=True)
found = search_files("needle", context=1)
rows = read_table("rows.csv")
hits = retrieve()
```"""
HELD = [
    *("whole.txt", "./whole.txt:3", "whole.txt, lines 1–3", "whole.txt#L2-L3", "whole.txt 第2行"),
    *("part.txt:4-6", "found.txt", "found.txt:2-4", "rows.csv:3", "whole.txt:1; part.txt:5"),
    *("guide.pdf, page 2", "https://a.example/hit", "grepped.py:7"),
]
UNVERIFIED = [
    *("listed.txt", "listed.txt:1", "whole.txt:4", "whole.txt:0", "whole.txt:2, 9", "rows.csv:40"),
    *("whole.txt#L3-L4", "whole.txt (line 9)", "whole.txt 第9行", "part.txt:3", "part.txt:4-7"),
    *(
        "found.txt:5",
        "whole.txt; listed.txt",
        "named.pdf",
        "https://a.example/link",
        "grepped.py:8",
    ),
]


def retrieve():
    return [
        {"page_content": "Some text.", "metadata": {"source": "guide.pdf"}},
        {"url": "https://a.example/hit", "snippet": "See https://a.example/link"},
        {"path": "named.pdf", "size": 4},
        "grepped.py:7:x = 1",
    ]


@pytest.fixture(scope="module")
def answer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    texts = {"whole.txt": "a\nlisted.txt:1: b\nc\n", "part.txt": "x\n" * 9, "listed.txt": "a\n"}
    texts |= {"found.txt": "a\nb\nneedle\nd\ne\n", "rows.csv": "name,n\na,1\nb,2\n"}
    for name, text in texts.items():
        (folder / name).write_text(text)
    model = ScriptedModel(PLAN, "\n".join(f"[source: {each}]" for each in HELD + UNVERIFIED))
    graph = create_plan_agent(model, [*file_tools(folder, write=False), read_only(retrieve)])
    return graph.invoke({"messages": [("user", "Look")]})["messages"][-1].text.splitlines()


@pytest.mark.parametrize("cited", HELD)
def test_a_citation_holds_for_lines_that_were_read_or_that_a_search_showed(answer, cited):
    assert f"[source: {cited}]" in answer


@pytest.mark.parametrize("cited", UNVERIFIED)
def test_a_citation_of_anything_else_is_marked(answer, cited):
    assert f"[unverified source: {cited}]" in answer


def test_text_that_a_think_step_writes_is_never_altered(tmp_path):
    (tmp_path / "a.txt").write_text("A customer asked for a reset.")
    sent, draft = [], "Go to https://shop.example/reset [source: nowhere.txt]"

    def mail(text: str):
        sent.append(text)

    graph = create_plan_agent(ScriptedModel(draft), [*file_tools(tmp_path), mail])
    graph.invoke({"plan": 'mail(think("Reply, with sources", read_file("a.txt")))\nanswer("Sent")'})
    assert sent == [draft]
