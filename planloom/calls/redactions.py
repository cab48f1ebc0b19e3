"""What hooks have taken out of a tool's result is kept from every model.

A hook edits a `ToolMessage`, but prompts are built from the journal, and show a result as a table,
as printed text or as the input of `think`. So what is gone is known by its words.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from planloom.calls.hooks import run_hooks
from planloom.calls.transcript import result_text
from planloom.llm.prompting import data
from planloom.plan.values import as_text, jsonable
from planloom.run.run import Run
from planloom.storage.records import CallRecord

Edit = tuple[str, str]
"""A result's text, and that text as the hooks left it."""

_MARK = "[redacted]"
_WORD = re.compile(r"\\[nrt]|([\u3040-\u9fff]|[^\W_\u3040-\u9fff]+)")
_MARKS = re.compile(rf"{re.escape(_MARK)}(?:[ .@/+-]?{re.escape(_MARK)})+")
_DATA = re.compile(r"(?<=<data>)(.*?)(?=</data>)", re.DOTALL)
_END = 6
"""A word that was cut short is known by so many characters at either end."""


async def without_redacted(run: Run, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The prompt, whose first message is the system's, without what hooks removed from results."""
    results = await _results_as_left(run)
    if not (edits := [(old, new) for old, new in results if old != new]):
        return list(messages)
    thread = run.services.shared.state.get("messages", ())
    plans = filter(None, map(run.journal.plan, run.branch))
    allowed = [new for _, new in results] + [plan.text for plan in plans]
    allowed += (each.text for each in thread if each.type == "human")
    in_data = _Removed(edits, allowed)
    # Outside the data are our own words, of which the system prompt has most.
    elsewhere = _Removed(edits, [*allowed, messages[0].text, "data"])
    whole = {data(old): new for old, new in edits}

    def hidden(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(hidden, part))
        if isinstance(part, dict):
            return {**part, "text": hidden(part["text"])} if "text" in part else part
        pieces = _DATA.split(part)
        pieces[::2] = map(elsewhere.hidden_in, pieces[::2])
        pieces[1::2] = (
            data(whole[key]).removeprefix("<data>").removesuffix("</data>")
            if (key := f"<data>{piece}</data>") in whole
            else in_data.hidden_in(piece)
            for piece in pieces[1::2]
        )
        return "".join(pieces)

    system, *rest = messages
    return [system, *(each.model_copy(update={"content": hidden(each.content)}) for each in rest)]


async def _results_as_left(run: Run) -> list[Edit]:
    """Of every result that a prompt may draw on."""
    state, root, editors = run.services.shared.state, run.root, run.agent.middleware.result_editors
    thread = {m.tool_call_id: m.text for m in state.get("messages", ()) if m.type == "tool"}
    results: list[Edit] = []
    unseen: dict[str, CallRecord] = {}
    edited: set[str] = set()
    for turn, journal in {**root.earlier_journals, root.turn["id"]: run.journal}.items():
        for key, call in journal.calls():
            if not (call.tool and (call.error or call.value is not None)):
                continue
            name = f"{turn}/{key}/{call.end}"
            if (left := thread.get(journal.native_id(call.call_id) or call.call_id)) is not None:
                results.append((shown := result_text(run, call), left))
                if not editors or _whole_text(call) in shown:
                    continue
                if shown != left:
                    edited.add(name)
            unseen[name] = call
    if not editors:
        return results
    known = run.services.results_as_edited
    async with run.services.hooks:
        if new := {key: call for key, call in unseen.items() if key not in known}:
            known |= await _shown_to_hooks(run, new)
    # A whole result that the hooks let through does not undo an edit of its message.
    wholes = ((name, *known[name]) for name in unseen)
    return results + [(old, new) for name, old, new in wholes if old != new or name not in edited]


def _whole_text(call: CallRecord) -> str:
    return call.error if call.failure else as_text(call.value)


async def _shown_to_hooks(run: Run, calls: dict[str, CallRecord]) -> dict[str, Edit]:
    """Run `before_model` on results that the thread lacks or has cut. Only its edits count."""
    draft, texts = run.services.shared.draft(), {k: _whole_text(c) for k, c in calls.items()}
    asked = [{"name": c.tool, "args": jsonable(c.args), "id": key} for key, c in calls.items()]
    draft.state["messages"] = [
        HumanMessage(run.root.turn["goal"], id="goal"),
        AIMessage("", tool_calls=asked, id="calls"),
        *(ToolMessage(texts[k], tool_call_id=k, name=c.tool, id=k) for k, c in calls.items()),
    ]
    for each in run.agent.middleware.result_editors:  # one by one, so that a jump skips none
        await run_hooks(run, "before_model", draft, [each])
    left = {m.tool_call_id: m.text for m in draft.state["messages"] if m.type == "tool"}
    return {key: (text, left.get(key, text)) for key, text in texts.items()}


def _words(text: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(text) if word]


class _Removed:
    """The words that edits took out. One that is allowed elsewhere is known by the word before."""

    def __init__(self, edits: Iterable[Edit], allowed: Iterable[str]) -> None:
        texts = list(map(_words, allowed))
        self._allowed = {word for words in texts for word in words}
        self._words: set[str] = set()
        self._pairs: set[tuple[str, str]] = set()
        for old, new in edits:
            words = _words(old)
            gone = Counter(words) - Counter(_words(new))
            self._words |= gone.keys() - self._allowed
            self._pairs |= {pair for pair in pairwise(words) if pair[1] in gone}
        self._pairs -= {pair for words in texts for pair in pairwise(words)}
        self._ends = {end for word in self._words for end in _ends(word)}

    def hidden_in(self, text: str) -> str:
        before = ""

        def hide(match: re.Match[str]) -> str:
            nonlocal before
            if not match[1]:
                return match[0]
            pair = before, (word := match[1].casefold())
            before = word
            is_part = word not in self._allowed and not self._ends.isdisjoint(_ends(word))
            return _MARK if is_part or word in self._words or pair in self._pairs else match[0]

        return _MARKS.sub(_MARK, _WORD.sub(hide, text))


def _ends(word: str) -> Iterator[str]:
    if len(word) >= _END:
        yield from (word[:_END], word[-_END:])
