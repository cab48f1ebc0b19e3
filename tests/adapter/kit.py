from langgraph.prebuilt import ToolRuntime

from planloom.adapter.tool import Tool


def runtime(state=None, store=None):
    return ToolRuntime(state or {}, {"tenant": "x"}, {}, lambda _: None, "call-1", store)


async def result_of(given, args=None, config=None, **injected):
    tool = Tool(given)
    assert tool.argument_errors(args or {}) == []
    return await tool.call(
        tool.fit(args or {}), "call-1", "key-1", config or {}, runtime(**injected)
    )


async def called(given, /, *positional, **keywords):
    """The value of a call as a plan would write it."""
    return (await result_of(given, Tool(given).bind(positional, keywords))).value
