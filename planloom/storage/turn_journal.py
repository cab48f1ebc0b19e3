"""A turn's journal as typed records. Only `Write.key` builds a key elsewhere.

| Key | Record |
|---|---|
| `inputs` | the turn's inputs |
| `plan/ID`, `feedback/ID` | a reply of the planner, and what it had just been shown |
| `pass/…` | the checkpoint that a pass of the executor started from, which reveals a fork |
| `step/STEP` | a step's status, and the keys of its items' results |
| `call/STEP/ITEM/ATTEMPT/FINGERPRINT` | the result of a tool call, or of a step of another kind |
| `ahead/call/STEP/…` | which read that was made ahead of a loop belongs to one of its calls |
| `write/FINGERPRINT/N` | a side effect: its intent, then what became of it |
| `model/…` | a model's reply and its usage |
| `call-id/KEY`, `call-id-taken/ID` | the model's id for the call with this idempotency key |
| `verdict/CALL` | what a user's check said of a result |
| `interrupt/CALL` | what a tool has asked through `interrupt()` |
| `agent/STEP/ITEM/…` | a sub-goal's own state |
| `state/NODE_RUN/N` | what middleware or a tool changed in the state during a node |
| `hook/…` | what must outlast an interrupt of middleware's hooks |
| `bookmark/NODE` | in a journal of its own: the turn that a node of a parent graph has begun |
| `ask/…`, `decided/…` | calls put to a person, and the decisions |
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from planloom.plan.values import compact, fingerprint
from planloom.storage import migrations
from planloom.storage.journal import Journal
from planloom.storage.records import (
    BookmarkRecord,
    CallRecord,
    CheckRecord,
    Decision,
    DecisionsRecord,
    Feedback,
    Interrupts,
    LastReply,
    PassRecord,
    PlanRecord,
    Question,
    ReadAhead,
    Record,
    ReplyRecord,
    StepRecord,
    SubGoalRecord,
    Write,
)

R = TypeVar("R", bound=Record)


class Position(NamedTuple):
    """One try at one item of a step."""

    step: str
    """The step's key."""
    item: str
    attempt: int

    def call_key(self, fingerprint: str) -> str:
        return f"call/{self.step}/{self.item}/{self.attempt}/{fingerprint}"

    def subgoal_key(self, fingerprint: str) -> str:
        return f"agent/{self.step}/{self.item}/{self.attempt}/{fingerprint}"

    @classmethod
    def of(cls, key: str) -> "Position":
        _, step, item, attempt, _ = key.split("/")
        return cls(step, item, int(attempt))


def reply_name(name: str, attempt: int = 0) -> str:
    """The name of one of the replies to a request that is corrected until it is valid."""
    return f"{name}/{attempt}"


class TurnJournal:
    """`stage_…` is saved with the next `put_…`, or soon. `put_…` returns once it is durable."""

    def __init__(self, rows: Journal) -> None:
        self.rows, self.turn = rows, rows.scope
        self._records: dict[str, Any] = {}
        self._calls_by_step: dict[str, dict[str, None]] | None = None
        self._json_texts: dict[str, str] = {}
        self._unindexed_texts: list[CallRecord] = []

    def _get(self, kind: type[R], key: str) -> R | None:
        if key not in self._records:
            if (stored := self.rows.get(key)) is None:
                return None
            self._remember(key, kind.load(migrations.upgrade_record(kind, key, stored)))
        record: R = self._records[key]
        return record

    def _all(self, kind: type[R], prefix: str) -> Iterator[tuple[str, R]]:
        return ((k, r) for k, _ in self.rows.under(prefix) if (r := self._get(kind, k)))

    def _remember(self, key: str, record: Record) -> None:
        self._records[key] = record
        if isinstance(record, CallRecord):
            self._unindexed_texts += [record] if record.json_text else []
            if self._calls_by_step is not None:
                self._calls_by_step[Position.of(key).step][key] = None

    def _stage(self, key: str, record: Record) -> None:
        self._remember(key, record)
        self.rows.note(key, record.dump())

    async def _put(self, key: str, record: Record, claim: int = 0) -> None:
        self._remember(key, record)
        await self.rows.put(key, record.dump(), claim)

    async def flush(self) -> None:
        await self.rows.flush()

    @property
    def inputs(self) -> dict[str, Any]:
        return self.rows.get("inputs") or {}

    def stage_inputs(self, inputs: Mapping[str, Any]) -> None:
        self.rows.note("inputs", self.inputs | dict(inputs))

    def plan(self, plan_id: str) -> PlanRecord | None:
        return self._get(PlanRecord, f"plan/{plan_id}")

    def stage_plan(self, plan_id: str, record: PlanRecord) -> None:
        self._stage(f"plan/{plan_id}", record)

    def feedback(self, plan_id: str) -> Feedback | None:
        """What the planner had just been shown when it made this plan."""
        return self._get(Feedback, f"feedback/{plan_id}")

    def stage_feedback(self, plan_id: str, feedback: Feedback) -> None:
        self._stage(f"feedback/{plan_id}", feedback)

    def record_pass(self, plan_id: str, number: int, node_run_id: str) -> str:
        """The run of the executor that first began this pass. On a fork it is not this one."""
        if not (first := self._get(PassRecord, key := f"pass/{plan_id}/{number}")):
            self._stage(key, first := PassRecord(node_run_id))
        return first.epoch

    def step(self, key: str) -> StepRecord:
        return self._get(StepRecord, f"step/{key}") or StepRecord()

    def steps(self) -> Iterator[StepRecord]:
        return (record for _, record in self._all(StepRecord, "step/"))

    def stage_step(self, key: str, record: StepRecord) -> None:
        if record != self.step(key):
            self._stage(f"step/{key}", record)

    def find_call(self, key: str | None) -> CallRecord | None:
        return self._get(CallRecord, key) if key else None

    def call(self, key: str) -> CallRecord:
        record = self.find_call(key)
        assert record, key
        return record

    def calls(self) -> Iterator[tuple[str, CallRecord]]:
        return self._all(CallRecord, "call/")

    def calls_of(self, step: str) -> list[tuple[str, CallRecord]]:
        if self._calls_by_step is None:
            self._calls_by_step = defaultdict(dict)
            for key, _ in self.rows.under("call/"):
                self._calls_by_step[Position.of(key).step][key] = None
        return [(key, self.call(key)) for key in self._calls_by_step.get(step, ())]

    def stage_call(self, key: str, record: CallRecord) -> None:
        self._stage(key, record)

    async def put_call(self, key: str, record: CallRecord) -> None:
        await self._put(key, record)

    def value(self, key: str) -> Any:
        """A call's result as a plan gets it. That of a call which raised is its error."""
        record = self.call(key)
        if record.same:
            return self.value(record.same)
        if record.parts is not None:
            return list(map(self.value, record.parts))
        return {"error": record.error} if record.failure and record.value is None else record.data

    def json_text(self, value: Any) -> str:
        """A mapping or list as JSON: the very text that a tool returned, if it came from one."""
        while self._unindexed_texts:
            record = self._unindexed_texts.pop()
            self._json_texts[fingerprint(compact(record.data))] = record.value
        return self._json_texts.get(fingerprint(text := compact(value)), text)

    def read_ahead(self, position: Position, request: str) -> str | None:
        found = self._get(ReadAhead, f"ahead/{position.call_key(request)}")
        return found.item if found else None

    def stage_read_ahead(self, position: Position, request: str, item: str) -> None:
        self._stage(f"ahead/{position.call_key(request)}", ReadAhead(item))

    def writes(self) -> Iterator[Write]:
        return (write for _, write in self._all(Write, "write/"))

    def find_write(self, key: str) -> Write | None:
        return self._get(Write, key)

    def stage_write(self, write: Write) -> None:
        self._stage(write.key, write)

    async def claim_write(self, write: Write) -> None:
        """Each try of a write is granted to one run only."""
        await self._put(write.key, write, claim=write.tries)

    def stage_carried(self, write: Write, result: CallRecord | None) -> None:
        """A write of an earlier turn, with a copy of its result."""
        write.result = Position("carried", str(write.number), 0).call_key(write.fingerprint)
        if result:
            self._stage(write.result, result)
        self.stage_write(write)

    def reply(self, name: str) -> ReplyRecord | None:
        return self._get(ReplyRecord, f"model/{name}")

    def replies(self) -> Iterator[ReplyRecord]:
        return (record for _, record in self._all(ReplyRecord, "model/"))

    async def put_reply(self, name: str, record: ReplyRecord) -> None:
        await self._put(f"model/{name}", record)

    def verdict(self, call: str) -> CheckRecord | None:
        return self._get(CheckRecord, f"verdict/{call}")

    def stage_verdict(self, call: str, record: CheckRecord) -> None:
        self._stage(f"verdict/{call}", record)

    def interrupts(self, call: str) -> Interrupts:
        return self._get(Interrupts, f"interrupt/{call}") or Interrupts()

    def stage_interrupts(self, call: str, record: Interrupts) -> None:
        self._stage(f"interrupt/{call}", record)

    def state_change(self, node_run_id: str, number: int) -> list[Any] | None:
        found = self.rows.get(f"state/{node_run_id}/{number}")
        return found["changes"] if found else None

    def stage_state_change(self, node_run_id: str, number: int, changes: list[Any]) -> None:
        self.rows.note(f"state/{node_run_id}/{number}", {"changes": changes})

    def hook_note(self, about: str) -> list[Any] | None:
        """What must outlast an interrupt of middleware's hooks on a reply or a call."""
        found = self.rows.get(f"hook/{about}")
        return found["value"] if found else None

    def stage_hook(self, about: str, value: list[Any]) -> None:
        self.rows.note(f"hook/{about}", {"value": value})

    def native_id(self, key: str) -> str | None:
        found = self.rows.get(f"call-id/{key}")
        return found["value"] if found else None

    def has_native_id(self, call_id: str) -> bool:
        return self.rows.get(f"call-id-taken/{fingerprint(call_id)}") is not None

    def stage_native_id(self, key: str, call_id: str) -> None:
        self.rows.note(f"call-id/{key}", {"value": call_id})
        self.rows.note(f"call-id-taken/{fingerprint(call_id)}", {"value": key})

    def bookmark(self, node: str) -> BookmarkRecord:
        return self._get(BookmarkRecord, f"bookmark/{node}") or BookmarkRecord()

    async def put_bookmark(self, node: str, record: BookmarkRecord) -> None:
        if record != self._get(BookmarkRecord, key := f"bookmark/{node}"):
            await self._put(key, record)

    def subgoal(self, key: str) -> SubGoalRecord | None:
        return self._get(SubGoalRecord, key)

    def subgoals(self) -> Iterator[tuple[str, SubGoalRecord]]:
        return self._all(SubGoalRecord, "agent/")

    async def put_subgoal(self, key: str, record: SubGoalRecord) -> None:
        await self._put(key, record)

    def questions(self, key: str) -> list[Question]:
        stored = self.rows[key]["questions"]
        return [Question.load(migrations.upgrade_record(Question, key, each)) for each in stored]

    def stage_questions(self, node_run_id: str, questions: Iterable[Question]) -> str:
        self.rows.note(
            key := f"ask/{node_run_id}", {"questions": [each.dump() for each in questions]}
        )
        return key

    def decisions(self, keys: list[str]) -> dict[str, Decision]:
        """By the id of their question: those under these keys, and all that came before them."""
        found: dict[str, Decision] = {}
        keys = list(keys)
        while keys:
            record = self._decided(keys.pop())
            keys += record.before
            for question, decision in record.decisions.items():
                found.setdefault(question, decision)
        return found

    def _decided(self, key: str) -> DecisionsRecord:
        return DecisionsRecord.load(migrations.upgrade_decisions(self.rows[key]))

    def last_reply(self, keys: list[str]) -> LastReply | None:
        return self._decided(keys[-1]).reply if keys else None

    def stage_decisions(
        self, name: str, decided: Mapping[str, Decision], before: list[str], reply: LastReply
    ) -> str:
        stored = DecisionsRecord(dict(decided), before, reply).dump()
        self.rows.note(key := f"decided/{name}/{fingerprint(stored['decisions'])}", stored)
        return key
