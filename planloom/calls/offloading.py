"""deepagents' `FilesystemMiddleware` moves a huge user message to a file, and leaves a notice.

Its wrapper would do that to one request. The goal is in many prompts, so it is done beforehand.
"""

from typing import Any

from langchain_core.messages import AIMessage

from planloom.adapter.middleware import call_wrapper, is_kind
from planloom.run.run import Run
from planloom.run.shared_state import changes_in
from planloom.state import Turn


async def with_long_messages_offloaded(run: Run) -> Run:
    """The run with the notices in the place of those messages. The thread keeps them whole."""
    wrappers = run.agent.middleware.having("wrap_model_call")
    files = next((each for each in wrappers if is_kind(each, "FilesystemMiddleware")), None)
    if not (files and run.has_planner) or run.scope.parent:
        return run
    from langchain.agents.middleware import ModelRequest, ModelResponse

    shared, left = run.services.shared, {}

    async def collect(request: Any) -> Any:
        left.update({each.id: each for each in request.messages})
        return ModelResponse([AIMessage("")])

    said = [each for each in shared.state.get("messages", ()) if each.type == "human"]
    request = ModelRequest(
        model=await run.agent.models.get("planner"),
        messages=said,
        state=dict(shared.state),  # type: ignore[arg-type]
        runtime=run.user_runtime,
    )
    result = await call_wrapper(files, "wrap_model_call", run.services.is_sync, collect, request)
    # Not journalled: a file in the state is lost with its node, and must be written again.
    shared.commit(changes_in(getattr(result, "command", None)), journalled=False)
    moved = [each for each in said if left.get(each.id, each).text != each.text]
    turn: Turn = {**run.turn}
    for each in moved:
        turn["goal"] = turn["goal"].replace(each.text.strip(), left[each.id].text.strip())
        turn["request"] = turn["request"].replace(each.text.strip(), left[each.id].text.strip())
    notices = {each.id: left[each.id] for each in moved}
    messages = [notices.get(each.id, each) for each in run.state.get("messages", ())]
    return run.after({"turn": turn, "messages": messages})
