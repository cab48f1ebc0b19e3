"""What goes wrong in one scenario. It all follows from the seed."""

import random
from dataclasses import dataclass

NAMES = ("ann", "bob", "cat", "dan", "eve")
STRANGER = "zed"
"""Paid only in an unrelated turn."""
SHAPES = ("fan_out", "in_order", "steps", "pages", "sub_goals")
REFUSALS = ("declined", "declined_text", "declined_field", "declined_ok", "409", "429", "no_route")
UNCLEAR = ("504_text", "504_field", "504_ok", "504", "timeout", "hang")


@dataclass(frozen=True)
class Scenario:
    seed: int
    python: bool
    shape: str
    pages: list[list[str]]
    """Who is to be paid, once for each mention."""
    faults: dict[str, list[tuple[str, bool]]]
    """By name: how its first calls fail, and whether the payment is made all the same."""
    locked: tuple[str, str] | None
    """Whose payments are refused, and how, until the client has had the account unlocked."""
    given: bool
    """The client sends plans, and not goals."""
    approvals: bool
    wrapped: bool
    """The tool hands the payment to a graph of its own."""
    catches: bool
    """The plans swallow errors."""
    kill: str | None
    """`cancel`, or `sigkill` for a process of its own."""

    @classmethod
    def of(cls, seed: int, python: bool = True, sigkills: float = 0.1) -> "Scenario":
        chance = random.Random(seed)
        shape, names = chance.choice(SHAPES), chance.sample(NAMES, chance.randint(1, 4))
        if shape != "sub_goals" and chance.random() < 0.4:
            names.insert(chance.randint(0, len(names)), chance.choice(names))
        pages = [names]
        if shape == "pages":
            pages.append(chance.sample(NAMES, chance.randint(1, 2)))

        def fault() -> tuple[str, bool]:
            how = chance.choice(chance.choice([REFUSALS, UNCLEAR]))
            return how, how in UNCLEAR and chance.random() < 0.6

        faults = {
            name: [fault() for _ in range(chance.choice([0, 0, 0, 1, 1, 2]))] for name in NAMES
        }
        locked, luck = (chance.choice(names), chance.choice(REFUSALS[:5])), chance.random()
        return cls(
            seed,
            python=chance.random() < 0.5 and python,
            shape=shape,
            pages=pages,
            faults=faults,
            locked=locked if chance.random() < 0.35 else None,
            given=chance.random() < 0.25 and shape in SHAPES[:3],
            approvals=chance.random() < 0.3,
            wrapped=chance.random() < 0.2,
            catches=chance.random() < 0.15,
            kill="sigkill" if luck < sigkills else "cancel" if luck < 0.35 else None,
        )

    @property
    def names(self) -> list[str]:
        return [name for page in self.pages for name in page]

    @property
    def has_twins(self) -> bool:
        return len(set(self.names)) < len(self.names)

    @property
    def hangs(self) -> bool:
        return any(how == "hang" for name in self.names for how, _ in self.faults[name])
