"""A model's reply held against `response_format`, as JSON text or a native call of the schema."""

import contextlib
from dataclasses import dataclass

from langchain_core.messages import AIMessage, ToolCall

from planloom.llm.client import Role
from planloom.llm.prompting import Instructions
from planloom.llm.replies import Reply
from planloom.llm.structured import Format
from planloom.plan.replies import is_plan, read_json
from planloom.plan.values import compact
from planloom.run.run import Run


def may_answer(role: Role, system: Instructions) -> bool:
    """Whether the reply to this request may be the answer to the goal."""
    return system.plans or role == "respond"


@dataclass(frozen=True)
class StructuredReply:
    run: Run
    role: Role
    form: Format
    message: AIMessage

    @property
    def tool_calls(self) -> list[ToolCall]:
        tools = self.run.scope.tools
        calls = self.message.tool_calls
        return [c for c in calls if c["name"] in tools or c["name"] not in self.form.variants]

    @property
    def answer_calls(self) -> list[ToolCall]:
        """None beside calls of tools, since that answer was written before their results."""
        return [] if self.tool_calls else self.message.tool_calls

    @property
    def text(self) -> str:
        calls = self.answer_calls
        return compact(calls[0]["args"]) if calls else self.message.text.strip()

    @property
    def _variant(self) -> Format:
        return self.form.variant(self.answer_calls[0]["name"]) if self.answer_calls else self.form

    def value(self) -> object:
        """The answer in the user's type, if the reply is one that fits."""
        if self.tool_calls or len(self.answer_calls) > 1 or is_plan(self.message.text):
            return None
        with contextlib.suppress(ValueError):
            return self._variant.build(self._variant.read(self.text))
        return None

    def error(self) -> Exception | None:
        """LangChain's error for a reply that is meant as the structured answer, and is none."""
        calls = self.answer_calls
        if not (calls or self._is_final_text()):
            return None
        # Imported late, since `langchain.agents` is slow to load.
        from langchain.agents import structured_output as errors

        if len(calls) > 1:
            return errors.MultipleStructuredOutputsError([c["name"] for c in calls], self.message)
        try:
            self._variant.read(self.text)
        except ValueError as cause:
            name = calls[0]["name"] if calls else " or ".join(self.form.variants)
            return errors.StructuredOutputValidationError(name, cause, self.message)
        return None

    def _is_final_text(self) -> bool:
        """The planner's words go on to the writer, and the writer may ask for more work."""
        if self.role != "respond" or self.tool_calls or is_plan(self.text):
            return False
        with contextlib.suppress(ValueError):
            said = read_json(self.text)
            if isinstance(said, dict) and set(said) in ({"missing"}, {"unmet", "answer"}):
                return False
        return self.form.handle_errors is not True  # by default, `respond` words the correction

    def raise_unhandled(self) -> None:
        if (error := self.error()) and not self.form.handles(error):
            raise error

    def applied_to(self, reply: Reply) -> Reply:
        """With a call of the schema as its JSON text, and a misfit as its problem."""
        if reply["problem"]:
            return reply
        error = self.error()
        return Reply(
            text=self.text if self.answer_calls else reply["text"],
            problem=self.form.correction(error) if error else None,
            tool_calls=reply["tool_calls"]
            and [{"name": call["name"], "args": call["args"]} for call in self.tool_calls],
            usage=reply["usage"],
            message=self.message.model_copy(update={"tool_calls": self.tool_calls}),
        )
