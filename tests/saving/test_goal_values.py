"""Values of the goal that must not stay in a saved plan."""

import pytest

from planloom import UsageError, create_plan_agent
from planloom.saving import save_plan
from planloom.testing import ScriptedModel
from tests.core.kit import THREAD, python, say


def send(text: str) -> None:
    """Send a message."""


def ran(goal, source):
    model = ScriptedModel(python(f"{source}\nanswer('Sent.')"), default="No plan.")
    graph = create_plan_agent(model, [send], checkpointer=":memory:")
    graph.invoke(say(goal), THREAD)
    return graph


def test_a_number_worked_out_from_an_input_is_not_frozen_in(tmp_path):
    graph = ran("Offer 15% off 120", "send(f'15% off: {120 * 0.85}')")
    with pytest.raises(UsageError, match=r"0\.85 may have been worked out"):
        save_plan(graph, THREAD, tmp_path / "p.py", {"percent": 15})


@pytest.mark.parametrize("told", ["My password is hunter2x.", "密码是hunter2x。"])
def test_a_password_that_no_step_uses_is_left_out_of_the_goal(tmp_path, told):
    save_plan(ran(f"Greet Acme. {told}", "send('Acme')"), THREAD, tmp_path / "p.py")
    assert "hunter2" not in (tmp_path / "p.py").read_text(encoding="utf-8")
