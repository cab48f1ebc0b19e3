"""The plan as a graph: a column for each depth, wrapped into bands like lines of text."""

import graphlib
import itertools
import math
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from planloom.plan.order import Order
from planloom.plan.python.syntax import free_names, parse_code
from planloom.plan.schema import Step
from planloom.report.steps import Traced

_WIDTH = 1064
_LABELLED = 40
_MARGIN = 14


@dataclass(frozen=True)
class Size:
    width: int
    height: int
    across: int
    """From one column to the next."""
    down: int
    rows: int
    """A depth with more steps than this goes on in another column."""


_LARGE, _SMALL = Size(172, 52, 216, 68, 10), Size(14, 14, 30, 19, 32)


@dataclass
class Node:
    traced: Traced
    x: float
    y: float
    band_top: float


@dataclass
class Diagram:
    size: Size
    width: int = _WIDTH
    height: float = 0
    nodes: list[Node] = field(default_factory=list)
    uses: str = ""
    """The SVG path of the edges along which a result passes."""
    follows: str = ""
    """That of the edges that only keep an order."""

    @property
    def labelled(self) -> bool:
        return self.size is _LARGE


def draw(steps: list[Traced]) -> Diagram:
    uses, waits = _dependencies(steps)
    ordered = list(graphlib.TopologicalSorter(waits).static_order())
    diagram = Diagram(_LARGE if len(steps) <= _LABELLED else _SMALL)
    placed = _place(diagram, _columns(steps, ordered, waits, diagram.size.rows))
    reach: dict[Traced, int] = {}
    bit = {traced: 1 << at for at, traced in enumerate(steps)}
    edges: dict[bool, list[str]] = {True: [], False: []}
    for traced in ordered:
        # An edge that a longer way implies would only cross the steps on that way.
        implied = direct = 0
        for other in waits[traced]:
            implied, direct = implied | reach[other], direct | bit[other]
        reach[traced] = implied | direct
        for other in waits[traced]:
            if not implied & bit[other]:
                path = _edge(placed[other], placed[traced], diagram.size)
                edges[other in uses[traced]].append(path)
    diagram.uses, diagram.follows = "".join(edges[True]), "".join(edges[False])
    return diagram


def _dependencies(
    steps: list[Traced],
) -> tuple[dict[Traced, list[Traced]], dict[Traced, list[Traced]]]:
    """What each step uses, and all that it waits for."""
    # The tools themselves are not at hand, but the journal shows which of them wrote.
    wrote = {call.record.tool for traced in steps for call in traced.calls if call.record.write}
    names = {n for t in steps for b in t.step.bodies for n in [b.tool, *(b.tools or ())] if n}
    tools: dict[str, Any] = {name: SimpleNamespace(writes=name in wrote) for name in names}
    by_id: dict[str, Traced] = {}
    uses, waits = {}, {}
    for _, group in itertools.groupby(steps, lambda traced: traced.entry.get("plan")):
        plan, order = list(group), Order(tools)
        by_id |= {traced.step.id: traced for traced in plan}
        for traced in plan:
            used = sorted(traced.step.names & by_id.keys() - {traced.step.id})
            uses[traced] = [by_id[name] for name in used if _uses(traced.step, by_id[name].step)]
            earlier = [] if traced.dropped else order.add(traced.step)
            waits[traced] = [by_id[name] for name in dict.fromkeys([*used, *earlier])]
    return uses, waits


def _uses(step: Step, other: Step) -> bool:
    """Whether it needs the other's result, and does not only come after it."""
    if not step.code:
        return other.id not in step.after
    reads = {name.id for name in free_names(parse_code(step.code))}
    return not reads.isdisjoint(other.variables or [other.id])


def _columns(
    steps: list[Traced], ordered: list[Traced], waits: dict[Traced, list[Traced]], rows: int
) -> list[list[Traced]]:
    plans = list(dict.fromkeys(traced.entry.get("plan") for traced in steps))
    depth: dict[Traced, int] = {}
    for plan in plans:  # a later plan starts where the work of the earlier ones ended
        floor = max((at + 1 for traced, at in depth.items() if traced.record.items), default=0)
        for traced in ordered:
            if traced.entry.get("plan") == plan:
                depth[traced] = max([floor, *(depth[other] + 1 for other in waits[traced])])
    columns: list[list[Traced]] = []
    rank: dict[Traced, int] = {}
    for _, group in itertools.groupby(sorted(steps, key=depth.__getitem__), depth.__getitem__):
        # Each goes beside the steps that it waits for, so that few edges cross.
        layer = sorted(group, key=lambda t: sum(rank[o] for o in waits[t]) / (len(waits[t]) or 1))
        rank |= {traced: at for at, traced in enumerate(layer)}
        height = math.ceil(len(layer) / math.ceil(len(layer) / rows))
        columns += [layer[at : at + height] for at in range(0, len(layer), height)]
    return columns


def _place(diagram: Diagram, columns: list[list[Traced]]) -> dict[Traced, Node]:
    size = diagram.size
    per_band = (_WIDTH - 2 * _MARGIN - size.width) // size.across + 1
    spare = max(per_band - len(columns), 0) * size.across / 2
    for first in range(0, len(columns), per_band):
        band, top = columns[first : first + per_band], diagram.height
        tallest = max(map(len, band))
        for across, column in enumerate(band):
            x = _MARGIN + spare + across * size.across
            for down, traced in enumerate(column):
                # Whole rows, so that the gaps between them stay clear for long edges.
                y = top + _MARGIN + (down + (tallest - len(column)) // 2) * size.down
                diagram.nodes.append(Node(traced, x, y, top))
        diagram.height += 2 * _MARGIN + (tallest - 1) * size.down + size.height
    return {node.traced: node for node in diagram.nodes}


def _edge(source: Node, target: Node, size: Size) -> str:
    x0, y0 = source.x + size.width, source.y + size.height / 2
    x1, y1 = target.x, target.y + size.height / 2
    bend = (size.across - size.width) / 2
    start = f"M{x0:g} {y0:g}"
    if source.band_top != target.band_top:
        return f"{start}h8V{target.band_top:g}H{x1 - 8:g}V{y1:g}h8"
    if x1 - x0 > size.across and size is _LARGE:  # pass between the rows, and not behind a step
        lane = y0 + math.copysign(size.down / 2, y1 - y0)
        start += _curve(x0, y0, x0 + 2 * bend, lane)
        y0 = lane
    return f"{start}H{x1 - 2 * bend:g}{_curve(x1 - 2 * bend, y0, x1, y1)}"


def _curve(x0: float, y0: float, x1: float, y1: float) -> str:
    middle = (x0 + x1) / 2
    return f"C{middle:g} {y0:g} {middle:g} {y1:g} {x1:g} {y1:g}"
