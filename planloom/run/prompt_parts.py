"""What several prompts say of a run."""

from datetime import datetime
from typing import Any

from planloom.llm.prompting import media_of, sections
from planloom.run.run import Run
from planloom.run.turns import author_of, is_users, messages_since_goal


def today(run: Run) -> str:
    return f"(Today: {datetime.fromisoformat(run.turn['started']):%a %Y-%m-%d})"


def instructions(run: Run) -> str:
    """The agent's system prompt, and the system messages of the thread."""
    messages = run.root.state.get("messages", ())
    texts = dict.fromkeys(each.text for each in messages if author_of(each) == "system")
    return sections(run.agent.system_prompt, *texts)


def goal_media(run: Run) -> list[dict[str, Any]]:
    """The images and files that came with the goal."""
    since = messages_since_goal(run.root.state)
    return [block for each in since if is_users(each) for block in media_of(each)]
