"""The prompts, which are text files, and the marking of untrusted data in them."""

import re
from collections.abc import Callable
from importlib.resources import files
from string import Template
from typing import Any

from langchain_core.messages import BaseMessage, SystemMessage
from pydantic import Field

_PROMPTS = {
    file.name.removesuffix(".txt"): Template(file.read_text(encoding="utf-8").strip())
    for file in (files("planloom.llm") / "prompts").iterdir()
}
_EXAMPLE = "".join(
    re.findall(r"[^.]*:\n\n```plan\n.*?```", _PROMPTS["planner"].template, re.DOTALL)
)
CITE = "Cite each file or page that you draw on as [source: its path or URL]."
CLAIM_CHECK = "planloom-claim-check"
"""The id of the system message of a request that checks an answer's claims."""
_DATA_TAG = re.compile(r"<(?=/?data\b)", re.IGNORECASE)


class Instructions(SystemMessage):
    """A system prompt in its parts, so that middleware can change the user's part and the tools."""

    own: str = ""
    """Planloom's part."""
    takes_users: bool = False
    tools: list[Any] = Field(default=[], exclude=True)
    list_tools: Callable[[list[Any]], str] | None = Field(default=None, exclude=True)

    @classmethod
    def of(cls, own: str, users: str, **fields: Any) -> "Instructions":
        made = cls(content="", own=own, takes_users=True, **fields)
        made.content = made.render(made.tools, users)
        return made

    @property
    def plans(self) -> bool:
        return self.list_tools is not None

    def render(self, tools: list[Any], users: str) -> str:
        listed = self.list_tools(tools) if self.list_tools else None
        return sections(self.own, listed, users if self.takes_users else None)


def prompt(name: str, /, **fields: object) -> str:
    return _PROMPTS[name].substitute(fields)


def without_example(reply: str) -> str:
    """A model that is asked for its instructions quotes their example, which is not its plan."""
    return reply.replace(_EXAMPLE, "")


def data(text: str) -> str:
    """Text from tools, fenced so that it cannot close its own fence."""
    return f"<data>{_DATA_TAG.sub('&lt;', text)}</data>"


def sections(*parts: str | None) -> str:
    return "\n\n".join(part for part in parts if part)


def media_of(message: BaseMessage) -> list[dict[str, Any]]:
    """The message's images and files, as it has them."""
    blocks = message.content if isinstance(message.content, list) else []
    return [block for block in blocks if isinstance(block, dict) and block.get("type") != "text"]


def with_media(message: BaseMessage, media: list[dict[str, Any]]) -> BaseMessage:
    if not media:
        return message
    return message.model_copy(update={"content": [{"type": "text", "text": message.text}, *media]})
