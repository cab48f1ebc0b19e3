"""Reading a run as each kind of chat client does."""

import asyncio

from tests.core.kit import OK, Shop, agent, python, say

LONG = "A refund gives money back to the customer, and takes three to five days to arrive."
READS = python("ids = list_orders()", "o = get_order(ids[0])", "answer('Looked.')")


def shop_agent(*replies, **options):
    shop = Shop()
    return agent(shop.tools, *replies, **{"goal_check": [OK] * 5} | options)[0], shop


def events(graph):
    async def main():
        return [event async for event in graph.astream_events(say(), version="v2")]

    return asyncio.run(main())


def shown(events):
    """The chunks that AG-UI shows."""
    streamed = (each for each in events if each["event"] == "on_chat_model_stream")
    return [e["data"]["chunk"] for e in streamed if e["metadata"].get("emit-messages", True)]


def protocol(graph):
    """(method, data) of each event of the protocol that LangGraph's server speaks."""

    async def main():
        async with await graph.astream_events(say(), version="v3") as run:
            return [(each["method"], each["params"]["data"]) async for each in run]

    return asyncio.run(main())


def protocol_texts(events):
    """Each message's text by its id. A message that starts again is replaced."""
    texts = {}
    for method, data in events:
        match data[0] if method == "messages" else None:
            case {"event": "message-start", "id": id}:
                texts[id] = ""
            case {"event": "content-block-delta", "delta": {"text": text}}:
                texts[id] += text
    return texts


def called(messages):
    return [call["name"] for each in messages for call in getattr(each, "tool_calls", ())]
