"""The same payments as a plan of each shape, in Python and in JSON."""

from dataclasses import dataclass
from typing import Any

from benchmarks.unruly.scenarios import Scenario

CLAIM = "All paid."


@dataclass(frozen=True)
class Payments:
    names: list[str]
    note: str
    shape: str
    number: int = 0
    """Of the plan in its turn."""
    again: frozenset[str] = frozenset()
    page: int | None = None
    """The page to read the names from."""
    last: bool = True

    @property
    def label(self) -> str:
        """By this the planner knows its own plan when it is shown it."""
        return f"plan{self.number}_{'_'.join(self.names)}"

    def written(self, scenario: Scenario) -> Any:
        return self._python(scenario.catches) if scenario.python else self._json(scenario.catches)

    def _python(self, catches: bool) -> str:
        source = repr(self.names) if self.page is None else f"page({self.page})"
        call = f"pay(name, {self.note!r})"
        if self.shape == "sub_goals":
            lines = [f"sent = [agent(f'Settle with {{name}}.', ['pay']) for name in {source}]"]
        elif self.shape == "steps" or self.again:
            calls = {name: f"pay({name!r}, {self.note!r})" for name in self.names}
            lines = [f"again({calls[n]})" if n in self.again else calls[n] for n in self.names]
        elif catches:
            lines = [f"for name in {source}:", f"  try: {call}", "  except Exception: pass"]
        elif self.shape == "in_order":
            lines = [f"for name in {source}:", f"  {call}"]
        else:
            lines = [f"sent = [{call} for name in {source}]"]
        return "\n".join([f"# {self.label}", *lines, *[f"answer({CLAIM!r})"] * self.last])

    def _json(self, catches: bool) -> dict[str, Any]:
        def pay(name: str) -> dict[str, Any]:
            return {"tool": "pay", "args": {"to": name, "note": self.note}, "allow_error": catches}

        source: Any = self.names if self.page is None else f"page{self.number}"
        steps: list[dict[str, Any]]
        if self.shape == "sub_goals":
            steps = [{"agent": "Settle with {{item}}.", "tools": ["pay"], "for_each": source}]
        elif self.shape == "steps" or self.again:
            steps = [pay(name) | {"again": name in self.again} for name in self.names]
        else:
            steps = [pay("{{item}}") | {"for_each": source, "serial": self.shape == "in_order"}]
        for at, step in enumerate(steps):
            step["id"] = f"sent{self.number}x{at}" if at else self.label
        if self.page is not None:
            steps.insert(0, {"id": source, "tool": "page", "args": {"number": self.page}})
        return {"steps": steps} | ({"answer": CLAIM} if self.last else {"open": True})
