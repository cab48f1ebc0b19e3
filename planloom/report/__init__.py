"""A run as one self-contained HTML page, with no script and no use of the network."""

import base64
import hashlib
import os
from datetime import datetime
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
from markupsafe import Markup

from planloom.errors import UsageError
from planloom.plan.values import is_chinese
from planloom.report import text
from planloom.report.diagram import draw
from planloom.report.images import images
from planloom.report.secrets import Secrets
from planloom.report.steps import MOST_STEPS, Records
from planloom.report.timeline import Timeline
from planloom.run.budget import Meter
from planloom.run.turns import answer_text
from planloom.state import State
from planloom.storage.records import Write
from planloom.storage.turn_journal import TurnJournal

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig

    from planloom.graphs.compiled import PlanGraph

__all__ = ["render_report", "write_report"]

_TEXT_BUDGET = 300_000
_LISTED = 100
_TITLE = "<!doctype html>\n<!-- A Planloom report -->"


def write_report(
    graph: "PlanGraph", config: "RunnableConfig", path: str | os.PathLike[str]
) -> None:
    """Report the thread's last run. In async code, use `render_report` and `graph.aread`."""
    page = render_report(*graph.read(config), name=str(config["configurable"]["thread_id"]))
    file = Path(path)
    try:
        if file.is_file() and file.stat().st_size:
            with file.open("rb") as old:
                if old.read(len(_TITLE)) != _TITLE.encode():
                    raise UsageError(f"{file} exists and is not a report: choose another file.")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(page, encoding="utf-8", newline="\n")
    except OSError as error:
        raise UsageError(f"{file} cannot be written: {error.strerror}.") from None


def render_report(state: State, journal: TurnJournal, name: str = "") -> str:
    """The page for a run that has ended, is waiting, is still running or was cut off."""
    turn, outcome = state["turn"], state.get("outcome")
    records = Records(state, journal)
    waiting = not outcome and turn["next"] == "approval"
    values = sum(1 + len(step.shown) for step in records.listed)
    style = files(__name__).joinpath("page.css").read_text(encoding="utf-8")
    return _TITLE + _template("page.html", Secrets(journal)).render(
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        lang="zh-CN" if is_chinese(turn["goal"]) else "en",
        name=name,
        started=datetime.fromisoformat(turn["started"]),
        state=state,
        turn=turn,
        status=outcome["status"] if outcome else "waiting" if waiting else "unfinished",
        outcome=outcome,
        answer=answer_text(state["messages"]) if outcome else None,
        inputs=journal.inputs,
        questions=journal.questions(turn["waiting"]) if waiting and turn["waiting"] else [],
        records=records,
        diagram=draw(records.steps[:MOST_STEPS]),
        timeline=Timeline(records),
        images=images(records),
        writes=_writes(journal),
        usage=Meter(journal).usage(),
        room=min(max(_TEXT_BUDGET // max(values, 1), 200), 4000),
        listed=_LISTED,
    )


def _writes(journal: TurnJournal) -> list[Write]:
    """From the journal, which has those of an unfinished run too. The troubling ones come first."""
    writes = [
        write
        for write in journal.writes()
        if write.may_have_happened and not (write.carried and write.status != "in_doubt")
    ]
    return sorted(
        writes, key=lambda w: (w.status == "made" and not (w.failed_check or w.wrong_input), w.at)
    )


def _template(name: str, secrets: Secrets) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=text.visible,
    )
    # Every text of the run reaches the page through one of the first two.
    environment.filters |= {
        "excerpt": lambda value, room: secrets.hide(text.excerpt(value, room)),
        "line": lambda value, cells: secrets.hide(text.line(value, cells)),
        **{each.__name__: each for each in (text.markdown, text.number, text.seconds)},
    }
    return environment.get_template(name)
