"""A made-up shop's API, as an MCP server. The credits that it issues go to credits.jsonl."""

import json
import zlib
from pathlib import Path

from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from typing_extensions import TypedDict

CREDITS = Path(__file__).with_name("credits.jsonl")
server = FastMCP("shop")


class Shipment(TypedDict):
    order_id: str
    days_late: int


class Credit(TypedDict):
    receipt: str


def require_order(order_id: str) -> None:
    if not (len(order_id) == 5 and "00101" <= order_id <= "00300"):
        raise ToolError(f"There is no order {order_id}.")


@server.tool(annotations={"readOnlyHint": True})
async def get_shipment(order_id: str) -> Shipment:
    """How an order's delivery went."""
    require_order(order_id)
    return {"order_id": order_id, "days_late": max(zlib.crc32(order_id.encode()) % 30 - 23, 0)}


@server.tool
async def issue_credit(order_id: str, amount: float) -> Credit:
    """Pay an amount in euros back to the order's customer. Each call pays again."""
    require_order(order_id)
    with CREDITS.open("a") as file:
        file.write(json.dumps({"order_id": order_id, "amount": amount}) + "\n")
    return {"receipt": f"C-{order_id}"}


if __name__ == "__main__":
    server.run(show_banner=False, log_level="ERROR")
