import json
from datetime import date
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.types import Command
from typer.testing import CliRunner

from planloom.cli.app import app
from planloom.saving import plan_schema, saved_plan
from tests.saving.world import AGAIN, CONFIG, OK, World, block

DOCS = Path(__file__).parents[2] / "docs"

# Written by version 0.1. Users keep such files in git, so this text must never be updated.
FORMAT_1 = """{
  "$schema": "schema/plan.json",
  "format": 1,
  "goal": "Warn me if {{city}} is over {{limit}} degrees",
  "inputs": {"city": "Beijing", "limit": 25},
  "steps": [
    {"id": "now", "title": "Weather in <city>", "tool": "weather", "args": {"city": "{{city}}"},
     "returns": {"type": "object"}, "fallback": {"python": "{'temp': 0}"}},
    {"id": "hot", "python": "now['temp'] > limit"},
    {"id": "sent", "tool": "send", "for_each": ["me"], "when": "hot", "serial": true,
     "args": {"text": "{{city}}: {{now['temp']}}"}, "check": "result['ok']", "after": ["now"]}
  ],
  "answer": "{{city}} is at {{now['temp']}}."
}"""

WARN = {
    "steps": [
        {"id": "now", "tool": "weather", "args": {"city": "Beijing"}},
        {
            "title": "Warn about Beijing",
            "tool": "send",
            "when": "now['temp'] > 25",
            "args": {"text": "Beijing: {{now['temp']}}"},
            "check": "result['ok']",
        },
    ],
    "answer": "Beijing is at {{now['temp']}}.",
}
SCOUT = {"steps": [{"id": "late", "tool": "orders"}], "open": True, "todo": ["refund them"]}


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture
def warned(world):
    world.run("Warn me if Beijing is over 25 degrees", WARN)
    return world


def test_a_saved_plan_runs_with_new_inputs_and_no_model_call(warned):
    saved = warned.save(city="Beijing", limit="25")
    assert list(saved.plan) == ["$schema", "format", "goal", "inputs", "steps", "answer"]
    assert saved.plan["goal"] == "Warn me if {{city}} is over {{limit}} degrees"
    assert saved.plan["inputs"] == {"city": "Beijing", "limit": 25}
    assert saved.plan["steps"][0] == {"id": "now", "tool": "weather", "args": {"city": "{{city}}"}}
    assert saved.places["limit"] == ["step2.when", "goal"]
    assert "Beijing" not in json.dumps(saved.plan["steps"])

    state = warned.again(inputs={"city": "Cairo", "limit": 40})
    assert (state["messages"][-1].text, warned.done) == ("Cairo is at 41.", ["Cairo: 41"])
    assert warned.model.requests == []


async def test_async_code_saves_from_the_state_and_journal_alone(warned):
    saved = saved_plan(*await warned.graph.aread(CONFIG), {"city": "Beijing"})
    state = await warned.graph.ainvoke({"plan": saved.plan, "inputs": {"city": "Cairo"}}, CONFIG)
    assert state["messages"][-1].text == "Cairo is at 41."


def test_approvals_still_apply(warned):
    warned.save(city="Beijing")
    state = warned.again(inputs={"city": "Cairo"}, interrupt_on={"send": True})
    assert state["__interrupt__"][0].value["action_requests"][0]["args"] == {"text": "Cairo: 41"}
    assert warned.done == []
    warned.graph.invoke(Command(resume="yes"), AGAIN)
    assert warned.done == ["Cairo: 41"]


def test_it_replans_when_a_tool_has_gone_and_the_new_plan_can_be_saved(warned):
    warned.save(city="Beijing")
    new = {"steps": [{"id": "f", "tool": "forecast", "args": {"place": "Cairo"}}]}
    state = warned.again(new, OK, "Hot.", inputs={"city": "Cairo"}, without="weather")
    assert state["outcome"]["status"] == "done"
    assert "Warn me if Cairo" in warned.model.prompts[0]
    saved = warned.save(AGAIN).plan
    assert saved["steps"] == [{"id": "f", "tool": "forecast", "args": {"place": "{{city}}"}}]
    assert saved["goal"] == "Warn me if {{city}} is over 25 degrees"


def test_it_replans_when_a_step_fails(warned):
    warned.save(city="Beijing")
    replies = ({"replan": "unknown name"}, WARN, OK)
    state = warned.again(*replies, inputs={"city": "Peking"})
    assert state["outcome"]["status"] == "done"
    assert [revision["reason"] for revision in state["revisions"]] == ["failure"]


def test_format_1_always_runs(world):
    plan = json.loads(FORMAT_1)
    jsonschema.validate(plan, plan_schema())
    state = world.agent().invoke({"plan": plan, "inputs": {"city": "Cairo"}}, CONFIG)
    assert (state["messages"][-1].text, world.done) == ("Cairo is at 41.", ["Cairo: 41"])
    assert world.save().plan == plan | {"inputs": {"city": "Cairo", "limit": 25}}


def test_the_published_schema_is_current_and_refuses_a_wrong_step():
    assert json.loads((DOCS / "plan.schema.json").read_bytes()) == plan_schema()
    for step in ({"tool": "a", "python": "1"}, {"tool": "a", "status": "done"}, {"id": "a"}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"steps": [step]}, plan_schema())


def value_of(world, step, inputs, new_inputs):
    plan = {"steps": [{"id": "x", **step}]}
    world.agent().invoke({"plan": plan}, CONFIG)
    world.save(**inputs)
    return world.again(inputs=new_inputs)["plan"]["steps"][0]["preview"]


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ({"python": "Rome = 'Rome'; [Rome, 'Romeo', 'in Rome!']"}, ["Oslo", "Romeo", "in Oslo!"]),
        ({"python": "[f'Rome {1.5:.1f}', {'Rome': 1}['Rome']]"}, ["Oslo 1.5", 1]),
        ({"args": {"value": ["{Rome}", {"Rome": "{{'Rome'}}"}]}}, ["{Oslo}", {"Oslo": "Oslo"}]),
        ({"literal": {"value": ["{{x}} Rome", "Rome天气"]}}, ["{{x}} Oslo", "Oslo天气"]),
        ({"args": {"value": "{{item}}"}, "for_each": ["Rome", "Romeo"]}, ["Oslo", "Romeo"]),
    ],
)
def test_text_is_replaced_as_whole_words_and_constants(world, step, expected):
    step = step if "python" in step else {"tool": "echo", **step}
    assert json.loads(value_of(world, step, {"city": "Rome"}, {"city": "Oslo"})) == expected


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (
            {"python": "[1.0, -1, 11, True, [5, 6][1], round(0.26, 1)]"},
            [7, -1, 11, 1, 6, 0.3],
        ),
        (
            {"tool": "echo", "args": {"value": [True, "top 1.", "1.5 3,1 5-1-2 v1"]}},
            [True, "top 7.", "1.5 3,1 5-1-2 v1"],
        ),
    ],
)
def test_a_number_is_replaced_only_where_it_is_that_number(world, step, expected):
    assert json.loads(value_of(world, step, {"n": "1"}, {"n": 7})) == expected


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(["{", "}", "{{", "}}", "'", '"', "\\", " Rome ", "\n"]), max_size=7)
)
def test_any_literal_text_survives_becoming_a_template(tmp_path_factory, parts):
    text = "".join(parts) + "Rome"
    step = {"tool": "echo", "literal": {"value": text}}
    world = World(tmp_path_factory.mktemp("plans"))
    new = value_of(world, step, {"city": "Rome"}, {"city": "{{x}}"})
    assert new == text.replace("Rome", "{{x}}")


def test_chinese_is_replaced_and_written_readably(world):
    world.run(
        "查询北京的{{天气", {"steps": [{"tool": "echo", "args": {"value": "北京天气"}}]}, "晴"
    )
    world.save(城市="北京")
    assert "{{城市}}天气" in world.file.read_text(encoding="utf-8")
    assert world.again("雨", inputs={"城市": "上海"})["plan"]["steps"][0]["preview"] == "上海天气"
    assert "查询上海的{{天气" in world.model.prompts[0]


@pytest.mark.parametrize(
    ("inputs", "why"),
    [
        ({"city": "Bei"}, "nowhere in the plan"),
        ({"unit": "degrees"}, "only in the goal"),
        ({"now": "Beijing"}, "already uses the name"),
        ({"my-city": "Beijing"}, "cannot name an input"),
        ({"a": "Beijing", "b": "Beijing"}, "same value"),
        ({"city": " "}, "needs the text or number"),
    ],
)
def test_an_input_that_would_not_work_is_refused(warned, inputs, why):
    warned.refuses(why, **inputs)


def test_a_goal_that_spells_the_value_otherwise_is_overridden(world):
    world.run("北京热吗？", WARN)
    assert world.save(city="Beijing").plan["goal"].endswith("city = {{city}}")


def test_only_a_run_that_ended_done_with_a_plan_is_saved(world):
    world.run("Warn me", WARN, interrupt_on={"send": True})
    world.refuses("has not ended")
    world.run("Warn me", {"unmet": ["no tool for it"]})
    world.refuses("ended failed")
    world.run("1+1?", "2")
    world.refuses("no steps")


def test_an_edited_approval_is_refused(world):
    world.run("Warn me", WARN, "I sent: Hot", interrupt_on={"send": True})
    edit = {"type": "edit", "edited_action": {"name": "send", "args": {"text": "Hot"}}}
    assert world.graph.invoke(Command(resume=edit), CONFIG)["outcome"]["status"] == "done"
    world.refuses("edited one of its calls")


def test_a_goal_that_changed_on_the_way_is_refused(world):
    world.run("Warn me", WARN, "It is 30.", OK, interrupt_on={"send": True})
    state = world.graph.invoke({"messages": [("user", "No, just tell me")]}, CONFIG)
    assert state["outcome"]["status"] == "done"
    world.refuses("changed its goal")


def refunding(**fields):
    return {"steps": [{"id": "r", "tool": "refund", "check": "result['ok']", **fields}]}


def test_a_later_round_that_only_refers_to_results_is_kept_without_its_answer(world):
    later = refunding(for_each="late", args={"order": "{{item['id']}}"}, title="Refund order 17")
    world.run("Refund late orders", SCOUT, later | {"answer": "Refunded order 17."})
    plan = world.save().plan
    assert "17" not in json.dumps(plan) and "open" not in plan
    world.late = [21]
    assert list(world.again("Refunded.")["usage"]["by_role"]) == ["respond"]
    assert world.done == [21]


@pytest.mark.parametrize(
    "later",
    [
        refunding(args={"order": 17}),
        refunding(for_each="late", args={"order": "{{17}}"}),
        refunding(for_each="[o for o in late if o['id'] < 18]", args={"order": "{{item['id']}}"}),
        refunding(args={"order": "{{min(o['id'] for o in late)}}"}),
    ],
)
def test_a_later_round_that_depends_on_what_was_seen_is_planned_anew(world, later):
    world.run("Refund late orders", SCOUT, later, "Done.")
    saved = world.save()
    assert (saved.plan["steps"], saved.plan["open"]) == (SCOUT["steps"], True)
    assert "Only the first steps are saved" in saved.notes[0]
    world.late = [21]
    world.again(refunding(args={"order": 21}), "Done.")
    assert world.done == [21]


def test_a_replan_around_a_failure_is_saved_as_the_model_rewrites_it(world):
    first = {"steps": [{"id": "a", "tool": "broken", "args": {"city": "Beijing"}}]}
    second = {"steps": [{"id": "b", "tool": "forecast", "args": {"place": "Beijing"}}]}
    world.run("Is Beijing hot?", first, {"replan": "retired"}, second, OK, "Hot.")
    world.refuses("step a failed, and later steps were planned around that")
    world.agent(block("answer(forecast(city))"), checkpointer=world.graph.checkpointer)
    assert world.save(city="Beijing").plan["steps"] == [{"code": "answer(forecast(city))"}]


@pytest.mark.parametrize(
    ("gate", "why"),
    [
        ({"tool": "orders", "check": "not result"}, "failed its check"),
        ({"tool": "broken", "args": {"city": "Rome"}}, "planned around that"),
    ],
)
def test_a_replan_that_dropped_a_guard_or_a_value_is_refused(world, gate, why):
    def refunds(*orders):
        return refunding(for_each=list(orders), args={"order": "{{item}}"})["steps"]

    first, second = [gate, *refunds(1, 2)], [{"tool": "orders"}, *refunds(1)]
    world.run("Refund 1 and 2", {"steps": first}, {"replan": "no"}, {"steps": second}, OK, "Done.")
    world.refuses(why)


def test_steps_that_made_up_for_failed_items_are_not_replayed(world):
    each = {"id": "w", "tool": "weather", "args": {"city": "{{item}}"}}
    first = {"steps": [each | {"for_each": ["Cairo", "Peking"]}]}
    second = {"steps": [{"id": "e", "tool": "echo", "args": {"value": "Peking"}}]}
    state = world.run("Cairo and Peking", first, {"replan": "no"}, second, OK, "Hot.")
    assert state["outcome"]["status"] == "done"
    plan = world.save().plan
    assert (plan["steps"], plan["open"]) == (first["steps"], True)


@pytest.mark.parametrize(("repair", "kept"), [("{{late[0]['id']}}", 2), (17, 1)])
def test_a_repair_is_kept_only_if_it_copied_nothing(world, repair, kept):
    steps = SCOUT["steps"] + refunding(args={"order": "{{late[0]['no']}}"})["steps"]
    world.run("Refund the first", {"steps": steps}, {"step": {"args": {"order": repair}}}, "Done.")
    assert world.done == [17]
    plan = world.save().plan
    assert (len(plan["steps"]), "open" in plan) == (kept, kept == 1)
    assert "17" not in json.dumps(plan)


@pytest.mark.parametrize(
    ("order", "why"), [("{{late[0]['id']}}", "no result named 'late'"), (17, "comes from a result")]
)
def test_a_follow_up_that_stands_on_an_earlier_turn_is_refused(world, order, why):
    replies = ({"steps": SCOUT["steps"]}, "Order 17.", refunding(args={"order": order}), "Done.")
    world.run("Which are late?", *replies)
    world.graph.invoke({"messages": [("user", "Refund it")]}, CONFIG)
    assert world.done == [17]
    world.refuses(why)


def test_the_date_of_the_run_must_become_an_input(world):
    today = date.today().isoformat()
    world.run("Today's sales", {"steps": [{"tool": "echo", "args": {"value": today}}]}, "None.")
    world.refuses(f"day={today}")
    assert world.save(day=today).plan["steps"][0]["args"] == {"value": "{{day}}"}


def test_the_command_saves_says_where_and_never_overwrites(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    world.run("Warn me if Beijing is over 25 degrees", WARN, checkpointer="runs.db")

    def save(*words):
        return CliRunner().invoke(app, ["save", "last", *words, "--db", "runs.db"])

    assert "city is used in now.args.city" in save("job", "--input", "city=Beijing").stdout
    before = world.file.read_bytes()
    assert (world.file.parent / json.loads(before)["$schema"]).is_file()
    refused = save("job")
    assert (refused.exit_code, world.file.read_bytes()) == (2, before)
    assert "--force" in refused.stderr
    assert save("../job").exit_code == save("other", "--input", "city").exit_code == 2
    assert save("job", "--force").exit_code == 0
    assert json.loads(world.file.read_bytes())["inputs"] == {}
