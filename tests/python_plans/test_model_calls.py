"""`think`, `think_each` and `agent`."""

import re

from planloom.testing import ScriptedModel
from tests.python_plans.kit import OK, THREAD, Shop, agent, answer, block, errors, reply, run, say

LABEL = "labels = think_each('Label it', texts, returns=str)\nanswer(' '.join(labels))"


def items(prompt):
    return dict(re.findall(r'<item id="(\d+)">(.*?)</item>', prompt))


def labelled(texts, model):
    return run(LABEL, inputs={"texts": texts}, executor=model)


def test_think_gives_a_value_of_the_type_asked_for():
    model = ScriptedModel("not a list", ["a", "c"])
    source = "ids = think('Pick', list_orders(), returns=list[str])\nanswer('+'.join(ids))"
    assert answer(run(source, Shop().tools, executor=model)) == "a+c"
    assert "Pick" in model.prompts[0] and '"b"' in model.prompts[0]


def test_think_is_not_asked_again_after_a_pause():
    shop = Shop()
    graph, _ = agent(shop.tools, executor=["Hello."], saved=True, interrupt_on={"mail": True})
    graph.invoke({"plan": "mail(think('Greet'))"}, THREAD)
    reply(graph, "yes")
    assert shop.mails == ["Hello."]


def test_think_each_packs_many_texts_into_a_call():
    texts = [f"t{n}" for n in range(300)]
    model = ScriptedModel(default=lambda p: {id: text.upper() for id, text in items(p).items()})
    assert answer(labelled(texts, model)).split() == [text.upper() for text in texts]
    assert len(model.prompts) == 15


def test_an_item_that_is_missing_is_asked_for_again_and_shifts_none():
    model = ScriptedModel({"1": "A", "3": "C"}, {"2": "B"})
    assert answer(labelled(["a", "b", "c"], model)) == "A B C"
    assert items(model.prompts[1]) == {"2": "b"}


def test_a_reply_that_renumbers_the_items_is_not_used():
    model = ScriptedModel({"0": "A", "1": "B"}, {"1": "A", "2": "B"})
    assert answer(labelled(["a", "b"], model)) == "A B"


def test_an_item_that_never_gets_a_result_fails_the_statement():
    model = ScriptedModel(default=lambda p: {id: "X" for id in items(p) if id != "2"})
    [error] = errors(labelled(["a", "b", "c"], model))
    assert "no usable result for the items at [1]" in error


def test_a_sub_goal_has_its_own_variables_and_only_the_tools_named():
    shop = Shop()
    outer = "x = 'mine'\nsaid = agent('Mail them', [mail])\nanswer(f'{x} {said}')"
    inner = "x = 'theirs'\nassert mail(x)\nanswer('Mailed.')"
    plans = map(block, [outer, "refund('a', 1)", inner])
    graph, model = agent(shop.tools, *plans, goal_check=[OK] * 3)
    assert answer(graph.invoke(say())) == "mine Mailed."
    assert (shop.mails, shop.refunds) == (["theirs"], [])
    assert "no tool or function 'refund'" in model.prompts[2]


def test_a_sub_goal_goes_on_after_an_approval():
    shop = Shop()
    plans = ["answer(agent('Mail them', ['mail']))", "assert mail('hi')\nanswer('Mailed.')"]
    options = {"saved": True, "interrupt_on": {"mail": True}, "goal_check": [OK] * 3}
    graph, _ = agent(shop.tools, *map(block, plans), **options)
    graph.invoke(say(), THREAD)
    assert answer(reply(graph, "yes")) == "Mailed." and shop.mails == ["hi"]
