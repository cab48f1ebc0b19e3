import asyncio
import base64
import hashlib
import re

import pytest
from langchain_core.tools import ToolException
from langgraph.checkpoint.memory import InMemorySaver
from lxml import html
from typer.testing import CliRunner

from planloom import UsageError, create_plan_agent, read_only
from planloom.cli.app import app
from planloom.report import render_report, write_report
from planloom.testing import ScriptedModel

CONFIG = {"configurable": {"thread_id": "t1"}}
OK = {"ok": True}


async def look(value):
    await asyncio.sleep(0.02)
    return value


async def row(n: int):
    if n == 1234:
        raise ToolException("no row 1234")
    return {"n": n}


async def send(text: str):
    return OK


TOOLS = [read_only(look), read_only(row), send]


def step(id, value, **fields):
    return {"id": id, "tool": "look", "args": {"value": value}, **fields}


async def report(given, *replies, tools=TOOLS, **options):
    model = ScriptedModel(*replies) if replies else None
    graph = create_plan_agent(model, tools, checkpointer=InMemorySaver(), **options)
    await graph.ainvoke({"messages": [("user", given)]} if replies else {"plan": given}, CONFIG)
    return html.fromstring(render_report(*await graph.aread(CONFIG)))


def text(page, id):
    return " ".join(" ".join(page.get_element_by_id(id).itertext()).split())


def bars(page, label):
    rects = page.xpath("//*[@id='timeline']//div[*[1]=$label]//rect", label=label)
    return [(float(r.get("x")[:-1]), float(r.get("width")[:-1]), r.get("y")) for r in rects]


async def test_it_shows_the_goal_answer_plan_results_writes_and_tokens():
    sent = {"id": "sent", "tool": "send", "args": {"text": "{{a}}!"}, "check": "result['ok']"}
    plan = {"steps": [step("a", "晴"), step("b", "{{item}}", for_each=[1, 2]), sent]}
    page = await report("北京的天气", plan, "今天**晴**。")
    assert (page.get("lang"), page.findtext(".//h1")) == ("zh-CN", "北京的天气")
    assert page.xpath("//*[@id='answer']//strong/text()") == ["晴"]
    assert page.xpath("//*[@id='plan']//text[@class='id']/text()") == ["a", "b", "sent"]
    assert [path.get("d").count("M") for path in page.xpath("//*[@id='plan']//path")] == [1, 1]
    assert "check passed result['ok']" in text(page, "step-2")
    assert '{"text": "晴!"} {"ok": true}' in text(page, "step-2")
    assert 'sent send {"text":"晴!"} made' in text(page, "writes")
    assert re.search(r"planner 1 .* respond 1 .* all 2 [\d,]+ unknown", text(page, "tokens"))
    assert {link[1:] for link in page.xpath("//@href")} <= set(page.xpath("//@id"))


async def test_the_timeline_shows_what_ran_side_by_side_and_what_waited():
    page = await report([step("a", "{{item}}", for_each=[1, 2]), step("b", "{{a}}")])
    (one, two), (later,) = bars(page, "a"), bars(page, "b")
    assert one[2] != two[2] and two[0] < one[0] + one[1]
    assert later[0] >= two[0] + two[1] - 0.02


async def test_sub_goals_are_nested_with_their_model_calls():
    outer = {"steps": [{"id": "sub", "agent": "Look it up", "tools": ["look"]}]}
    page = await report("Go", outer, {"steps": [step("inner", 42)]}, "Found.", "Done.")
    nested = page.xpath("//div[contains(@class, 'depth-1')]/*[1]/text()")
    assert sorted(nested) == ["inner", "planner model", "respond model"]
    assert page.xpath("//details//div[@class='subgoal']//pre[@class='result']/text()") == ["42"]


async def test_revisions_dropped_steps_and_drafts_are_kept():
    page = await report(
        "Go",
        {"steps": [{"id": "old", "tool": "row", "args": {"n": 1234}}]},
        {"replan": "gone"},
        {"steps": [step("new", 1)], "assumption": "the row exists"},
        *(OK, "First try.", {"ok": False, "reason": "too short"}, "Second try.", OK),
        refine=1,
    )
    assert re.search(
        "a step failed Assumption the row exists .*no row 1234", text(page, "revisions")
    )
    assert re.search("failed old Dropped by a revision.* done new", text(page, "steps"))
    assert "First try. Critique too short Draft 2 Second try." in text(page, "drafts")


async def test_a_failed_check_is_shown_with_the_result_that_failed_it():
    page = await report([step("a", 3, check="result > 5"), step("b", "{{a}}", check="result")])
    assert "check failed result > 5" in text(page, "step-0")
    assert "check not run" in text(page, "step-1")
    assert "Ended failed" in text(page, "answer")


async def test_a_waiting_run_shows_what_it_waits_for():
    plan = [{"id": "s", "tool": "send", "args": {"text": "hello"}}]
    page = await report(plan, interrupt_on={"send": True})
    assert '{"text": "hello"}' in text(page, "waiting")
    assert not page.xpath("//*[@id='writes' or @id='answer']")
    assert "Which one?" in text(await report("Go", {"ask": "Which one?"}), "waiting")


async def test_a_run_that_was_cut_off_shows_its_progress_and_its_write_in_doubt():
    started = asyncio.Event()

    async def pay(amount: int):
        started.set()
        await asyncio.Event().wait()

    graph = create_plan_agent(tools=[*TOOLS, pay], checkpointer=InMemorySaver())
    plan = [step("a", 7), {"id": "p", "tool": "pay", "args": {"amount": "{{a}}"}}]
    running = asyncio.create_task(graph.ainvoke({"plan": plan}, CONFIG))
    await started.wait()
    running.cancel()
    await asyncio.wait([running])
    page = html.fromstring(render_report(*await graph.aread(CONFIG)))
    assert "has not ended" in text(page, "unfinished")
    assert re.search("done a .* running p", text(page, "steps"))
    assert '{"amount":7} in doubt' in text(page, "writes")


async def test_results_stay_text_and_the_page_loads_nothing():
    markup = '</pre></title><script>x()</script><img src="a.png"> ![a](b.png) [c](d) \x1b\u202e'
    plan = {"steps": [step("a", markup, title=markup)], "answer": "{{a}}"}
    page = await report(markup, plan)
    assert not page.xpath("//script | //img | //link | //@src | //@style")
    assert all(link.startswith("#") for link in page.xpath("//@href"))
    shown = markup[:-2] + r"\x1b\u202e"
    assert page.xpath("//pre[@class='result']/text()") == [shown]
    assert shown in text(page, "answer")
    digest = base64.b64encode(hashlib.sha256(page.findtext(".//style").encode()).digest()).decode()
    (policy,) = page.xpath("//meta[@http-equiv='Content-Security-Policy']/@content")
    assert policy.startswith(f"default-src 'none'; style-src 'sha256-{digest}';")


async def test_a_large_run_gives_a_small_page_that_says_what_it_leaves_out():
    rows = {"id": "rows", "tool": "row", "for_each": "range(2000)", "args": {"n": "{{item}}"}}
    page = await report([{"id": "big", "python": "'x' * 2_000_000"}, rows])
    assert len(html.tostring(page)) < 200_000
    assert "left out: 2,000,000 characters in all" in text(page, "step-0")
    assert "1,992 more calls left out" in text(page, "step-1")
    assert re.search('Item 1,235 .*{"n": 1234} .*no row 1234', text(page, "step-1"))


async def test_in_a_very_long_plan_the_failed_step_is_still_listed():
    page = await report([{"tool": "row", "args": {"n": n}} for n in range(200, 1240)])
    assert len(page.xpath("//details[@class='step']")) == 1000
    assert "no row 1234" in text(page, "steps") and "40 more steps" in text(page, "steps")


def test_the_command_writes_the_page_and_replaces_only_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = create_plan_agent(tools=TOOLS, checkpointer="runs.db")
    config = {"configurable": {"thread_id": "../t1"}}
    graph.invoke({"plan": [step("a", "found")]}, config)
    for _ in range(2):
        result = CliRunner().invoke(app, ["report", "last", "--db", "runs.db"])
        assert (result.exit_code, result.stdout) == (0, "report-___t1.html\n")
    assert text(html.parse("report-___t1.html").getroot(), "answer") == "Answer found"
    with pytest.raises(UsageError, match="is not a report"):
        write_report(graph, config, "runs.db")


async def test_a_python_plan_is_shown_as_its_source_with_statuses_calls_and_prints():
    first = (
        "```plan\n# Fetch <them>\nrows = [row(n) for n in (1, 2)]\nprint(len(rows), 'rows')\n```"
    )
    loop = "for n in (3, 1234):\n    row(n)"
    second = f"```plan\n{loop}\nsend('never')\n```"
    page = await report("Go", first, second, "No such row.", max_replans=0, retries=0)
    statements = page.xpath("//summary[@class='statement']")
    assert [(each[0].text, each.xpath("string(.//code[last()])")) for each in statements] == [
        ("done", "rows = [row(n) for n in (1, 2)]"),
        ("done", "print(len(rows), 'rows')"),
        ("failed", loop),
        ("blocked", "send('never')"),
    ]
    assert page.xpath("//samp/text()") == ["2 rows"]
    assert re.search("Round 1 done # Fetch <them> .* 2 calls .* Round 2", text(page, "steps"))
    assert re.search('Call 2 row .*{"n": 2} {"n": 2} Value', text(page, "step-0"))
    assert re.search('{"n": 1234} .*no row 1234', text(page, "step-2"))


async def test_a_statement_with_many_calls_gives_a_small_page():
    page = await report("rows = [row(n) for n in range(1500)]", retries=0)
    assert len(html.tostring(page)) < 200_000
    assert re.search("Call 1,235 .*no row 1234.* 1,492 more calls", text(page, "step-0"))


async def test_images_that_tools_returned_are_embedded_and_nothing_else_is():
    def image(data, kind="image/png"):
        return {"type": "image", "base64": data, "mime_type": kind}

    others = [image("PHN2Zz4=", "image/svg+xml"), image("A" * 200 + '" onerror="x()')]
    others += [{"type": "image", "url": "https://a.example/a.png"}]
    page = await report(f"x = [look(each) for each in {[image('iVBORw0KGgo=')] * 2 + others}]")
    assert page.xpath("//@src") == ["data:image/png;base64,iVBORw0KGgo="]
    assert "iVBOR" not in text(page, "step-0") and not page.xpath("//@onerror")


@pytest.mark.parametrize("secret", ['hun"ter\\2 &Zq9', "Zq9", "Zq9" + "kX7wPq2m" * 40])
@pytest.mark.parametrize("as_default", [False, True])
async def test_a_secret_input_is_nowhere_on_the_page(secret, as_default):
    def login(text: str):
        raise ToolException(f"refused {text!r}")

    plan = """a = [look("x" * n + password) for n in (0, 110, 195)]
print({"password": password}, db, city)
send(password)
login(password + db)"""
    inputs = {"db": "postgres://app:Zq9word@host.example/shop", "city": "Oslo"}
    given = {"plan": plan, "inputs": inputs | {"password": secret}}
    if as_default:
        given = {"plan": f"password = {secret!r}\n{plan}", "inputs": inputs}
    graph = create_plan_agent(tools=[*TOOLS, login], checkpointer=InMemorySaver())
    await graph.ainvoke(given, CONFIG)
    page = html.fromstring(render_report(*await graph.aread(CONFIG))).find("body").text_content()
    assert not re.search("Zq|hun|kX7w", page)
    assert "Oslo" in page and "app:[redacted]@host.example" in page


def test_a_secret_field_of_a_result_is_hidden(tmp_path):
    def settings() -> dict:
        return {"mail": {"host": "mail.example.com", "password": "correct-horse"}}

    graph = create_plan_agent(tools=[settings], checkpointer=tmp_path / "runs.db")
    config = {"configurable": {"thread_id": "t"}}
    graph.invoke({"plan": "found = settings()"}, config)
    write_report(graph, config, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "mail.example.com" in page and "correct-horse" not in page
