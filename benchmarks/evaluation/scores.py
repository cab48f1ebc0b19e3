"""The tables of an evaluation."""

from collections import defaultdict

from benchmarks import tables
from benchmarks.evaluation.runs import PEER
from benchmarks.evaluation.traces import Trace, verdict

_COLUMNS = {
    "success": "Right",
    "false_done": 'False "done"',
    "error": "Errors",
    "model_calls": "Model calls",
    "input_tokens": "Tokens in",
    "output_tokens": "Tokens out",
    "cost": "Cost",
    "seconds": "Seconds",
}
_BY_KIND = ("success", "false_done", "model_calls")


def _total(traces: list[Trace], key: str) -> float:
    return sum(bool(trace[key]) if key == "error" else trace[key] for trace in traces)


def _against_peer(traces: list[Trace], name: str) -> list[object] | None:
    peer = {trace["id"]: trace for trace in traces if trace["contender"] == PEER}
    ours = [trace for trace in traces if trace["contender"] == name and trace["id"] in peer]
    if name == PEER or not _total(ours, "cost"):
        return None
    theirs = [peer[trace["id"]] for trace in ours]
    right = " and ".join(str(_total(each, "success")) for each in (ours, theirs))
    ratios = [_total(theirs, key) / _total(ours, key) for key in ("model_calls", "cost", "seconds")]
    return [name, len(ours), right, *(f"{ratio:.2f}x" for ratio in ratios)]


def _by_kind(traces: list[Trace], names: list[str]) -> list[list[object]]:
    kinds: dict[str, list[Trace]] = defaultdict(list)
    for trace in traces:
        line = trace.get("line") or {}
        if kind := line.get("kind"):
            kinds[f"{kind}, next goal" if line.get("after") else kind].append(trace)
    return [
        [kind, name, len(own), *(_total(own, key) for key in _BY_KIND)]
        for kind, group in sorted(kinds.items())
        for name in names
        if (own := [trace for trace in group if trace["contender"] == name])
    ]


def report(traces: list[Trace]) -> None:
    groups = defaultdict(list)
    several = len({trace["group"] for trace in traces}) > 1
    for trace in traces:
        for group in [trace["group"], *["all"] * several]:
            groups[group, trace["contender"]].append(trace)
    rows = [
        [*key, len(group), *(f"{_total(group, column):,.0f}" for column in _COLUMNS)]
        for key, group in sorted(groups.items(), key=lambda item: (item[0][0] == "all", item[0]))
    ]
    print()
    tables.show(["Goals", "Contender", "Runs", *_COLUMNS.values()], rows)
    names = sorted({trace["contender"] for trace in traces})
    if kinds := _by_kind(traces, names):
        tables.show(["Kind", "Contender", "Runs", *(_COLUMNS[key] for key in _BY_KIND)], kinds)
    if compared := [row for name in names if (row := _against_peer(traces, name))]:
        print(f"Against {PEER}, as ratios of totals over the goals that both ran:\n")
        tables.show(["Contender", "Goals", "Right", "Fewer calls", "As cheap", "As fast"], compared)
    for trace in traces:
        if not trace["success"]:
            print(f"- {trace['contender']} {trace['id']}: {verdict(trace)}")
    for trace in traces:
        if trace.get("strayed"):
            print(f"- {trace['contender']} {trace['id']}: the replay strayed: {trace['strayed']}")
