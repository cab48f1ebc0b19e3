from datetime import date

import pytest
from typer.testing import CliRunner

from planloom import UsageError
from planloom.cli.app import app
from planloom.saving import asave_plan, saved_plan
from tests.saving.world import AGAIN, CONFIG, OK, World, block

WARN = """now = weather("Beijing")
# Warn about Beijing
if now["temp"] > 25:  # in Celsius
    assert send(f"Beijing: {now['temp']}")["ok"]
answer("Checked Beijing.")"""
SCOUT = block("late = orders()\nprint(late)")
GENERAL = 'done = [refund(o["id"]) for o in late]\nanswer(f"Refunded {len(done)}.")'
KEY = "sk-test-0123456789ABCDEFGH"


@pytest.fixture
def world(tmp_path):
    return World(tmp_path, "job.py")


def answer_of(state):
    return state["messages"][-1].text


def test_the_file_is_the_runs_own_python_under_its_goal_and_inputs(world):
    world.run("Warn me if Beijing is over 25 degrees", block(WARN))
    world.save(city="Beijing", limit="25")
    assert world.file.read_text() == (
        '"""Warn me if {{city}} is over {{limit}} degrees"""\n\n'
        "city = 'Beijing'\nlimit = 25\n\n"
        "now = weather(city)\n\n"
        "# Warn about <city>\n"
        'if now["temp"] > limit:  # in Celsius\n'
        """    assert send(f"{city}: {now['temp']}")["ok"]\n"""
        "answer(f'Checked {city}.')\n"
    )
    assert len(world.model.requests) == 1
    state = world.again(inputs={"city": "Cairo"})
    assert (answer_of(state), world.done) == ("Checked Cairo.", ["Cairo: 41"])
    assert world.model.requests == []
    before = world.file.read_text()
    assert world.save(AGAIN).source == before.replace("'Beijing'", "'Cairo'")


async def test_async_code_saves_with_or_without_the_graph(world):
    graph = world.agent(block(WARN))
    await graph.ainvoke({"messages": [("user", "Is Beijing over 25?")]}, CONFIG)
    saved = saved_plan(*await graph.aread(CONFIG), {"city": "Beijing"})
    assert saved == await asave_plan(graph, CONFIG, world.file, {"city": "Beijing"})
    state = await graph.ainvoke({"plan": saved.plan, "inputs": {"city": "Cairo"}}, AGAIN)
    assert answer_of(state) == "Checked Cairo."


def test_a_saved_plan_is_replanned_from_its_goal(world):
    world.run("Warn me if Beijing is over 25 degrees", block(WARN))
    world.save(city="Beijing")
    new = block('answer(f"{forecast(city)}")')
    state = world.again(new, OK, inputs={"city": "Cairo"}, without="weather")
    assert "Warn me if Cairo is over 25" in world.model.prompts[0] and "41" in answer_of(state)


def test_a_run_that_scouted_first_is_saved_whole_with_no_model_call(world):
    world.run("Refund late orders", SCOUT, block(GENERAL))
    assert world.save().source.endswith(f"late = orders()\n{GENERAL}\n")
    assert len(world.model.requests) == 2
    world.late = [21, 22]
    assert (answer_of(world.again()), sorted(world.done)) == ("Refunded 2.", [21, 22])


@pytest.mark.parametrize(
    "frozen",
    [
        "done = [refund(17)]",
        "ids = [17]\ndone = [refund(i) for i in ids]",
        'done = [refund(o["id"]) for o in late if o["id"] in (17, 40)]',
        'done = [refund(o["id"]) for o in late if o["id"] < 18]',
    ],
)
def test_a_value_from_a_result_is_never_frozen_in(world, frozen):
    later = block(f'{frozen}\nanswer(f"Refunded {{len(done)}}.")')
    world.run("Refund late orders", SCOUT, later, block(f"late = orders()\n{GENERAL}"))
    assert "A model wrote this plan" in world.save().notes[0]
    world.late = [21]
    assert (answer_of(world.again()), world.done) == ("Refunded 1.", [21])


@pytest.mark.parametrize(
    ("wrong", "why"),
    [
        ("orders()\nrefund(17)", "'17' is written into it"),
        ('[refund(o["id"]) for o in orders() if o["id"] == 17]', "'17' is written into it"),
        ('[refund(o["id"]) for o in orders()]\nanswer("Refunded 1.")', "'1' is written into it"),
        ("orders()", "never calls refund(order=17)"),
        ('[refund(o["id"] + 1) for o in orders()]', "calls refund(18), and the run did not"),
        ('[refund(o["id"]) for o in orders() * 2]', "more often than the run"),
        ('[refund(o["id"]) for o in orders()]\nthink("Why?")', "calls think(Why?)"),
        ('[refund(o["id"]) if o else send("") for o in orders()]', "no tool or function 'send'"),
    ],
)
def test_a_models_plan_that_fails_the_replay_goes_back_with_the_reason(world, wrong, why):
    right = block(f"late = orders()\n{GENERAL}")
    world.run("Refund late orders", SCOUT, block("r = refund(17)"), "Done.", block(wrong), right)
    assert GENERAL in world.save().source
    assert why in world.model.requests[-1][-1].text


def test_a_models_plan_must_keep_the_order_of_the_writes(world):
    first, second = 'refund(late[0]["id"])', 'send("done")'
    replies = [block(f"late = orders()\n{a}\n{b}") for a, b in [(second, first), (first, second)]]
    world.run("Refund, then say done", SCOUT, block(f"refund(17)\n{second}"), "Done.", *replies)
    world.save()
    assert "another order" in world.model.requests[-1][-1].text


def test_a_total_that_the_planner_worked_out_is_not_frozen_in(world):
    world.late = [17, 21]
    later = block('r = [pay(38) for _ in late[:1]]\nanswer(f"{r}")')
    world.run("Pay the sum of the ids", SCOUT, later, "It needs judgement.")
    saved = world.save()
    assert "'38' is written into it" in saved.notes[0] and "38" not in saved.source
    world.late = [5]
    world.again(block('r = pay(late[0]["id"])\nanswer(f"{r}")'))
    assert world.done == [(5, 0, "")]


def test_a_figure_far_into_a_long_text_is_not_frozen_in(world):
    later = block('r = [send("x " * 200 + "The total is 38.") for _ in late]\nanswer(f"{r}")')
    world.run("Report the total", SCOUT, later, "It needs judgement.")
    assert "38" not in world.save().source


def test_an_answer_that_quotes_a_result_is_left_to_a_model(world):
    later = block('done = [refund(o["id"]) for o in late]\nanswer(f"{len(done)} done: 17")')
    world.run("Refund late orders", SCOUT, later)
    assert "answer" not in world.save().source


def test_a_run_that_found_nothing_to_do_looks_again_next_time(world):
    world.late = []
    world.run("Refund late orders", SCOUT, "None is late.")
    world.save()
    world.late = [21]
    world.again(block(GENERAL))
    assert world.done == [21]


def test_loops_failures_and_model_calls_are_replayed_from_the_journal(world):
    source = """temps = []
for city in ["Cairo", "Peking", "Beijing"]:
    try:
        temps.append(weather(city)["temp"])
    except Exception:
        pass
labels = think_each("Hot?", temps, returns=["yes", "no"])
sent = send(think("Word it", labels))
answer(f"{sent}")"""
    world.run("Label them", block(source), {"1": "yes", "2": "no"}, "One is hot.")
    assert world.save().source.endswith(source + "\n")
    assert len(world.model.requests) == 3


def test_an_input_never_captures_an_unrelated_equal_value(world):
    run = block('answer(f"{pay(5, days=5)}")')
    world.run("Pay 5 euros for 5 days", run, "No.", block('answer(f"{pay(5, days=days)}")'))
    world.refuses("2 equal values", days="5")
    assert world.save(days="5").plan["goal"].startswith("Pay 5 euros for 5 days")
    world.again(inputs={"days": 30})
    assert world.done == [(5, 30, "")]


def test_a_constant_that_the_planner_named_becomes_that_input(world):
    world.run("How warm is Cairo?", block('city = "Cairo"\nanswer(weather(city))'))
    assert world.save(city="Cairo").source.count("city =") == 1
    assert "30" in answer_of(world.again(inputs={"city": "Beijing"}))


def test_the_date_of_the_run_may_become_a_call_of_today(world):
    fixed, moving = f'answer(echo("{date.today()}"))', "answer(echo(str(datetime.date.today())))"
    world.run("Today's sales", block(fixed), block(moving))
    assert moving in world.save().source


@pytest.mark.parametrize("name", ["job.py", "job.json"])
@pytest.mark.parametrize("way", ["input", "goal", "default"])
def test_a_secret_has_no_default_and_must_be_given(tmp_path, name, way):
    world, source = World(tmp_path, name), 'answer(f"{pay(3, token=token)}")'
    if way == "input":
        world.run("Pay", block(source), inputs={"token": "hunter2"})
    elif way == "goal":
        world.run("Pay with hunter2", block(source.replace("=token", "='hunter2'")))
        world.refuses("password or key is written")
    else:
        world.agent().invoke({"plan": f'token = "hunter2"\n{source}'}, CONFIG)
    saved = world.save(**{"token": "hunter2"} if way == "goal" else {})
    assert saved.required == ["token"] and "hunter2" not in repr(saved) + world.file.read_text()
    with pytest.raises(UsageError, match="token has no default"):
        world.again()
    world.again(inputs={"token": KEY})
    assert world.done == [(3, 0, KEY)]


@pytest.mark.parametrize("goal", ['Say """hi""" \\n "', "{{x}} 北京\nsecond line"])
def test_any_goal_survives_becoming_a_docstring(world, goal):
    world.run(goal, block("answer(echo(1))"))
    world.save()
    world.again()
    assert world.graph.get_state(AGAIN).values["turn"]["goal"] == goal


def test_the_command_saves_python_without_the_runs_tools(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    world.run("Warn me if Beijing is over 25 degrees", block(WARN), checkpointer="runs.db")
    words = ["save", "last", "job", "--input", "city=Beijing", "--db", "runs.db"]
    assert "Saved 3 steps to plans/job.py" in CliRunner().invoke(app, words).stdout
    assert answer_of(world.again(inputs={"city": "Cairo"})) == "Checked Cairo."
