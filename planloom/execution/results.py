"""Steps' results, which state refers to and the journal holds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from planloom.execution.failures import Kind
from planloom.state import FINISHED, Entry, Status
from planloom.storage.journal import Journal


@dataclass(frozen=True, slots=True)
class Item:
    """What became of one item of a step. A step without `for_each` has one."""

    status: Status
    result: str | None = None
    """The key of its call in the journal."""
    failure: Kind | None = None
    error: str = ""
    name: str = ""
    """The start of the item itself, by which a failure is named."""

    def dump(self) -> Any:
        if self.status in FINISHED:
            return self.result
        return {field: getattr(self, field) for field in self.__slots__}

    @classmethod
    def load(cls, stored: Any) -> "Item":
        if isinstance(stored, dict):
            return cls(**stored)
        return cls("done", stored) if stored else cls("skipped")


def step_key(entry: Mapping[str, Any]) -> str:
    return f"step/{entry['key']}"


def items_of(journal: Journal, entry: Mapping[str, Any]) -> list[Item]:
    record = journal.get(step_key(entry)) or {}
    return [Item.load(stored) for stored in record.get("items", ())]


def call_value(journal: Journal, key: str) -> Any:
    record = journal[key]
    if "same" in record:
        record = journal[record["same"]]
    return record["value"] if "value" in record else {"error": record["error"]}


def combine(journal: Journal, items: list[Item], many: bool) -> Any:
    """A step's value. An item with no result leaves None in its place, so that nothing shifts."""
    values = [
        call_value(journal, i.result) if i.status == "done" and i.result else None for i in items
    ]
    return values if many else next(iter(values), None)


def value_of(journal: Journal, entry: Mapping[str, Any]) -> Any:
    many = (journal.get(step_key(entry)) or {}).get("many", False)
    return combine(journal, items_of(journal, entry), many)


def has_value(entry: Entry) -> bool:
    return entry["status"] in (*FINISHED, "partial")


def is_open(entry: Entry) -> bool:
    """Whether the step is still this plan's to finish."""
    return entry["status"] not in FINISHED and not entry.get("kept")


def progress(journal: Journal, entries: list[Entry]) -> list[Entry]:
    """The steps as the journal has them, which is ahead of state while the executor works."""
    done: dict[str, set[str]] = {}
    for key, call in journal.under("call/"):
        if "error" not in call:
            _, step, item, *_ = key.split("/")
            done.setdefault(step, set()).add(item)
    current = []
    for entry in entries:
        record = journal.get(step_key(entry))
        if record and entry["status"] not in FINISHED:
            entry = {k: v for k, v in entry.items() if k not in ("error", "failure")}
            entry |= record["progress"]
        if "items" in entry:
            settled = sum(item.status in FINISHED for item in items_of(journal, entry))
            running = entry["status"] == "running"
            entry = entry | {"items_done": len(done.get(entry["key"], ())) if running else settled}
        current.append(entry)
    return current
