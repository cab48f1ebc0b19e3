"""The ledger of a turn's writes, which says of each call whether it has been made before."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from planloom.run.targets import Target, is_named_as_lookup
from planloom.storage.records import CallRecord, Effect, Origin, Site, Write
from planloom.storage.turn_journal import TurnJournal

Relation = Literal[
    "same",  # the same call of the same step
    "sibling",  # another step or item of the same plan
    "rerun",  # the same step, run anew
    "other_plan",
]


def relation(new: Origin, old: Origin) -> tuple[Relation, Site]:
    """How a call stands to an earlier one, with the earlier one's site where the two part."""
    for ours, theirs in zip(new, old, strict=False):
        if ours.plan != theirs.plan:
            return "other_plan", theirs
        if ours.step == theirs.step and ours.run != theirs.run:
            return "rerun", theirs
        if ours != theirs:
            return "sibling", theirs
    return "same", old[-1]


def comes_after(new: Write, old: Write) -> bool:
    """Whether it was planned, or run anew, once the old one's result was known."""
    return new.at > old.at and relation(new.origin, old.origin)[0] != "sibling"


def _target(write: Write) -> Hashable:
    return write.tool, Target(write.args).key


@dataclass(frozen=True)
class Intent:
    """A call that may write, as the ledger sees it."""

    tool: str
    fingerprint: str
    origin: Origin
    target: Target
    again: bool
    """The plan says that a repeat is meant."""
    always_runs: bool
    """The tool's `rerun` hint."""
    branch: Collection[str]
    """The plans of this branch of the thread. Only their writes can be meant again."""
    continued: Collection[str]
    """The plans that ended well, and that this one goes on from rather than replaces."""


@dataclass(frozen=True)
class Repeat:
    """The call may repeat this write, and only the plan's author can say."""

    earlier: Write


class _Index:
    """Writes by the run of the step that made them, so that siblings are passed over at once."""

    def __init__(self) -> None:
        self._runs: dict[Origin, dict[str, list[Write]]] = {}

    @staticmethod
    def _run(origin: Origin) -> Origin:
        return (*origin[:-1], origin[-1]._replace(item=""))

    def add(self, write: Write) -> None:
        items = self._runs.setdefault(self._run(write.origin), {})
        items.setdefault(write.origin[-1].item, []).append(write)

    def remove(self, write: Write) -> None:
        items, item = self._runs[self._run(write.origin)], write.origin[-1].item
        items[item] = [other for other in items[item] if other is not write]
        if not items[item]:
            del items[item]

    def __iter__(self) -> Iterator[Write]:
        return (w for items in self._runs.values() for writes in items.values() for w in writes)

    def at(self, origin: Origin) -> list[Write]:
        return self._runs.get(self._run(origin), {}).get(origin[-1].item, [])

    def elsewhere(self, origin: Origin) -> Iterator[Write]:
        """Those of other plans, and of other runs of the same step."""
        for run, items in self._runs.items():
            if relation(origin, run)[0] in ("rerun", "other_plan"):
                yield from (write for writes in items.values() for write in writes)


class Ledger:
    """A turn's writes, indexed. Every change to the status of one is made here.

    `match` finds a call's write, `begin` commits it as in doubt, and `finish` says what became of
    it. Only `begin` and `amend` wait for the disk: other changes are saved with the next commit.
    """

    def __init__(self, journal: TurnJournal) -> None:
        self._journal = journal
        self._writes: dict[str, Write] = {}
        self._counts: dict[str, int] = {}
        self._equal: dict[str, _Index] = defaultdict(_Index)
        self._by_target: dict[tuple[str, str], _Index] = defaultdict(_Index)
        self._unresolved: dict[str, Write] = {}
        self._first_step: dict[tuple[str, str], str] = {}
        """By plan and tool: the first step that has made a write of its own."""
        self._latest: Write | None = None
        for write in sorted(journal.writes(), key=lambda write: (write.at, write.number)):
            self._add(write)
            self._track(write)

    def __iter__(self) -> Iterator[Write]:
        return iter(sorted(self._writes.values(), key=lambda write: write.at))

    def __getitem__(self, key: str) -> Write:
        return self._writes[key]

    def under(self, origin: Origin) -> list[Write]:
        """What this call, or a sub-goal inside it, has made or may have made."""
        inside = (w for w in self if relation(origin, w.origin)[0] == "same")
        return [write for write in inside if write.may_have_happened]

    def match(self, intent: Intent) -> Write | Repeat:
        """The write that this call is: its own from before, one it takes over, or a new one."""
        equal = self._equal[intent.fingerprint]
        if own := next((w for w in equal.at(intent.origin) if not w.failed_check), None):
            return own
        earlier = [w for w in equal.elsewhere(intent.origin) if self._is_candidate(intent, w)]
        # Unfinished work first: of two equal writes, it is the failed one that a replan retries.
        earlier.sort(
            key=lambda w: (w.status == "made", w.origin[-1].item != intent.origin[-1].item)
        )
        if (
            earlier
            and earlier[0].status == "made"
            and not self._is_same_write_replanned(intent, earlier[0])
        ):
            return Repeat(earlier[0])
        # A call that was refused may since have gone through in other words.
        is_new = not (earlier and earlier[0].may_have_happened)
        if is_new and (reworded := self._same_target_other_args(intent)):
            return Repeat(reworded)
        if earlier:
            return self._reassign(earlier[0], intent)
        number = self._counts.get(intent.fingerprint, 0)
        write = Write(
            intent.fingerprint, number, intent.origin, intent.tool, args=intent.target.args
        )
        return self._add(write)

    def repeated_by(self, intent: Intent) -> Write | None:
        """The write that a call may repeat, now that middleware has changed it to this."""
        equal = self._equal[intent.fingerprint].elsewhere(intent.origin)
        made = (w for w in equal if w.status == "made" and self._is_candidate(intent, w))
        return next(made, None) or self._same_target_other_args(intent)

    def _is_candidate(self, intent: Intent, write: Write) -> bool:
        kind, site = relation(intent.origin, write.origin)
        if write.failed_check or (intent.always_runs and kind != "rerun"):
            return False
        if write.status != "made":
            return True
        # The author of a fork's plan has not seen the writes of the other branch.
        seen = (
            write.wrong_input or write.carried or (kind != "rerun" and site.plan in intent.branch)
        )
        return not (
            seen and (intent.again or intent.always_runs or self._may_have_been_undone(write))
        )

    def _may_have_been_undone(self, write: Write) -> bool:
        """An idempotent write runs again if a later one may have undone it: on(), off(), on()."""
        last = self._latest
        later = (
            last and last.at > write.at and last.origin[0].plan_step != write.origin[0].plan_step
        )
        return write.safe and bool(write.carried or later)

    def _is_same_write_replanned(self, intent: Intent, write: Write) -> bool:
        """Whether the call replans that write, rather than asking for a second, equal one."""
        kind, site = relation(intent.origin, write.origin)
        if write.other_context:
            return False
        if kind == "rerun" or write.safe:
            return True
        ours = intent.origin[-1]
        past_it = self._first_step.get((ours.plan, intent.tool), ours.step) != ours.step
        in_place = write.origin[-1].item == ours.item
        return site.plan not in intent.continued and in_place and not past_it

    def _same_target_other_args(self, intent: Intent) -> Write | None:
        """A write of work that is being planned again, for the same target but in other words."""
        if intent.again or intent.always_runs or is_named_as_lookup(intent.tool):
            return None
        for write in self._by_target[intent.tool, intent.target.first].elsewhere(intent.origin):
            kind, site = relation(intent.origin, write.origin)
            replaced = kind == "rerun" or site.plan not in intent.continued
            sound = write.status == "made" and not (write.failed_check or write.wrong_input)
            differs = intent.fingerprint not in (write.fingerprint, write.sent) and not write.safe
            if replaced and sound and differs and intent.target.matches(Target(write.args)):
                return write
        return None

    def unresolved(self, origin: Origin) -> Iterator[Write]:
        """Writes in doubt or proved wrong, which a call from here could take the place of."""
        for write in self._unresolved.values():
            if relation(origin, write.origin)[0] != "sibling" and not self.was_redone_correctly(
                write
            ):
                yield write

    def was_redone_correctly(self, write: Write) -> bool:
        """Whether a write that proved wrong has been made again, and rightly."""
        return write.status == "made" and any(
            w.status == "made" and not (w.failed_check or w.wrong_input)
            for w in self._equal[write.sent or write.fingerprint]
        )

    def _indexes(self, write: Write) -> list[_Index]:
        """A later plan may ask for it as it was planned, or as it was sent."""
        equal = (self._equal[each] for each in (write.fingerprint, write.sent) if each)
        return [*equal, self._by_target[write.tool, Target(write.args).first]]

    def _add(self, write: Write) -> Write:
        self._writes[write.key] = write
        count = self._counts.get(write.fingerprint, 0)
        self._counts[write.fingerprint] = max(count, write.number + 1)
        for index in self._indexes(write):
            index.add(write)
        return write

    def _move(self, write: Write, origin: Origin) -> Write:
        for index in self._indexes(write):
            index.remove(write)
        write.origin, write.wrong_input, write.carried = origin, "", False
        return self._add(write)

    def _reassign(self, write: Write, intent: Intent) -> Write:
        write.reused |= write.status == "made"
        # A fork asks for its other branch's writes as a matter of course.
        kind, site = relation(origin := intent.origin, write.origin)
        seen = write.carried or site.plan in intent.branch or len(origin) > 1
        write.replanned = write.reused and kind == "other_plan" and seen
        return self._move(write, origin)

    def _track(self, write: Write) -> None:
        unsure = write.status in ("in_doubt", "skipped")
        if (unsure or write.failed_check or write.wrong_input) and not write.safe:
            self._unresolved[write.key] = write
        else:
            self._unresolved.pop(write.key, None)
        if write.status == "made":  # a person has let it take the place of these
            doubts = (w for w in self._unresolved.values() if w.status != "made")
            for doubt in [w for w in doubts if comes_after(write, w)]:
                if _target(doubt) == _target(write):
                    del self._unresolved[doubt.key]
        if write.tries and not write.reused:
            self._first_step.setdefault((write.origin[-1].plan, write.tool), write.origin[-1].step)
            self._latest = max(self._latest or write, write, key=lambda each: each.at)

    def _save(self, write: Write) -> None:
        self._track(write)
        self._journal.stage_write(write)

    async def begin(self, write: Write) -> None:
        """Return once the intent is on disk, and no other run has begun the same try."""
        write.status, write.tries = "in_doubt", write.tries + 1
        self._track(write)
        # Not unresolved while it runs. It is added back if it ends in doubt, or is found cut off.
        self._unresolved.pop(write.key, None)
        await self._journal.claim_write(write)

    async def amend(self, write: Write, sent: Intent) -> None:
        """Return once it is on disk that the try under way sends this to the tool."""
        for index in self._indexes(write):
            index.remove(write)
        write.tool, write.args = sent.tool, sent.target.args
        write.sent = "" if sent.fingerprint == write.fingerprint else sent.fingerprint
        self._journal.stage_write(self._add(write))
        await self._journal.flush()

    def withdraw(self, write: Write, before: Write) -> None:
        """The try was held back short of the tool, so the write is as it was before."""
        write.status, write.error = before.status, before.error
        self._save(write)

    def finish(self, write: Write, status: Effect, key: str, record: CallRecord) -> None:
        """What became of its last try, whose record goes under this key."""
        write.status = status
        write.result, write.error, write.internal = key, record.error, record.internal
        write.failed_check = record.error if status == "made" else ""
        self._save(write)

    def keep(self, write: Write) -> None:
        """Save it as `match` gave it, for a call that is not made."""
        self._save(write)

    def confirm(self, write: Write, result: str, origin: Origin | None = None) -> None:
        """A person says that a write in doubt was made. With `origin`, that call takes it over."""
        if origin:
            self._move(write, origin)
        write.status, write.result, write.error = "made", result, ""
        self._save(write)

    def skip(self, write: Write) -> None:
        write.status = "skipped"
        self._save(write)

    def mark_not_applied(self, write: Write) -> None:
        write.status = "not_applied"
        self._save(write)

    def reopen_skipped(self) -> None:
        for write in self:
            if write.status == "skipped":
                write.status = "in_doubt"
                self._save(write)

    def mark_checked(self, writes: Iterable[Write], problem: str) -> None:
        """Keep with the writes behind a result what its checks found wrong, if anything."""
        for write in writes:
            if write.status == "made" and write.failed_check != (problem or write.error):
                write.failed_check = problem or write.error
                self._save(write)

    def mark_wrong_input(self, step_keys: Collection[str], why: str) -> None:
        """The writes of these steps were made from a result that has proved wrong."""
        for write in self:
            if write.status == "made" and any(site.step_key in step_keys for site in write.origin):
                write.wrong_input = why
                self._save(write)

    def superseded_keys(self) -> set[str]:
        """The keys of unfinished or carried writes whose target a later plan has written to."""
        made: dict[Hashable, list[Write]] = defaultdict(list)
        old: dict[tuple[Hashable, str], list[Write]] = defaultdict(list)
        for write in (each for each in self if each.tries):
            target = _target(write)
            if write.status == "made" and not write.carried:
                made[target].append(write)
            else:
                old[target, write.origin[-1].plan].append(write)
        keys: set[str] = set()
        for (same, _), twins in old.items():
            later = (write for write in made[same] if comes_after(write, twins[-1]))
            keys.update(twin.key for twin, _ in zip(twins, later, strict=False))
        return keys

    def still_open(self, done: bool) -> list[Write]:
        """What the thread's next turn must know of, once this one has ended.

        A turn that ends done closes its own writes. It closes those of earlier turns only if it has
        taken their work up and left no refusal, so another job with the same tool leaves them open.
        Only an answer closes a doubt.
        """
        tried = [write for write in self if write.tries and write.status != "new"]
        replaced = self.superseded_keys()
        if not done:
            return [w for w in tried if w.status == "made" or w.key not in replaced]
        left = [write for write in tried if write.carried and write.key not in replaced]
        taken_up = len(left) < sum(bool(write.turn) for write in tried)
        if taken_up and not any(write.status == "not_applied" for write in left):
            return [write for write in left if write.status != "made"]
        return left

    def carry(self, write: Write, source: TurnJournal, other_context: bool) -> None:
        """Take on a write of an earlier turn that did not end done."""
        old = source.find_call(write.result)
        origin = tuple(
            site._replace(plan=f"{source.turn}:{site.plan}"[-80:]) for site in write.origin
        )
        status = "in_doubt" if write.status == "skipped" else write.status
        copy = replace(
            write, origin=origin, status=status, at=0, reused=False, replanned=False, carried=True
        )
        copy.turn = write.turn or source.turn
        copy.other_context |= other_context
        result = (
            CallRecord(value=old.value, json_text=old.json_text, by_user=old.by_user)
            if old
            else None
        )
        self._journal.stage_carried(copy, result)
        self._track(self._add(copy))
