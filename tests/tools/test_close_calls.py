"""A plan that writes or answers does not build on a guess that no model has seen."""

import pytest

from planloom import create_plan_agent
from planloom.tools.files import file_tools
from tests.core.kit import OK, agent, answer, python, say, status

PAY = python("rows = read_table('s.csv')", "for r in rows: pay(r['shop'])", "answer('Paid.')")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def tools(tmp_path, paid):
    (tmp_path / "s.csv").write_text("shop,amount\nNorth,100\nSouth,50\nTotal,160\n")
    (tmp_path / "two.csv").write_text("shop,amount\nA,1\nB,2\n\nshop,amount,note\nC,5,x\nD,6,y\n")

    def pay(shop: str) -> None:
        paid.append(shop)

    return [*file_tools(tmp_path), pay]


@pytest.mark.parametrize(("name", "remedy"), [("s.csv", "last_row"), ("two.csv", "header_row=1")])
def test_with_no_model_the_run_names_the_doubt(tools, paid, name, remedy):
    source = f"[pay(r['shop']) for r in read_table({name!r})]"
    state = create_plan_agent(tools=tools).invoke({"plan": source})
    assert (status(state), paid) == ("failed", []) and remedy in answer(state)


def test_a_replan_settles_it_before_anything_is_written(tools, paid):
    graph, _ = agent(tools, PAY, PAY.replace("'s.csv'", "'s.csv', last_row=3"), goal_check=[OK])
    assert (status(graph.invoke(say())), paid) == ("done", ["North", "South"])


def test_a_planner_that_has_looked_may_keep_the_guess(tools, paid):
    graph, model = agent(tools, python("rows = read_table('s.csv')"), PAY)
    assert (status(graph.invoke(say())), len(paid)) == ("done", 3)
    assert "labelled as a total" in model.prompts[1] and "failed" not in model.prompts[1][-600:]


def test_an_encoding_guessed_from_one_character_does_not_reach_an_answer(tools, tmp_path):
    (tmp_path / "price.txt").write_bytes("Price: 5 €".encode("cp1252"))
    graph = create_plan_agent(tools=tools)
    state = graph.invoke({"plan": "answer(read_file('price.txt'))"})
    assert status(state) == "failed" and "`encoding`" in answer(state)
    state = graph.invoke({"plan": "answer(read_file('price.txt', encoding='cp1252'))"})
    assert "Price: 5 €" in answer(state)
