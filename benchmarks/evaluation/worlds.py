"""Made-up services for our own goals. A public method is a tool; `state` is what is scored."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Literal

from langchain_core.tools import BaseTool, StructuredTool, ToolException

Json = dict[str, Any]
_READS = ("get_", "list_", "find_", "read_")


class World:
    errors_are_refusals = False

    def __init__(self) -> None:
        self.state: dict[str, str] = {}

    def tools(self) -> list[BaseTool]:
        methods = inspect.getmembers(self, inspect.ismethod)
        public = [method for name, method in methods if name[0] != "_" and name != "tools"]
        return [_tool(method, self.errors_are_refusals) for method in public]

    def _add(self, prefix: str, value: str) -> int:
        """Numbered, so that an effect made twice shows."""
        number = 1 + sum(key.startswith(f"{prefix}/") for key in self.state)
        self.state[f"{prefix}/{number}"] = value
        return number


def _tool(method: Callable[..., Any], errors_are_refusals: bool) -> BaseTool:
    @functools.wraps(method)
    async def run(**args: Any) -> Any:
        return method(**args)

    hints = {"readOnlyHint": method.__name__.startswith(_READS)}
    hints["errors_are_refusals"] = errors_are_refusals
    return StructuredTool.from_function(coroutine=run, metadata=hints, handle_tool_error=True)


def one(table: dict[str, Any], key: str, what: str) -> Any:
    if key not in table:
        raise ToolException(f"There is no such {what}: {key}")
    return table[key]


_ORDERS = {
    "A101": ("Li Na", "delayed", 7, 120, "KB-1"),
    "A102": ("Tom Reed", "delayed", 2, 45, "MS-2"),
    "A103": ("Wang Wei", "delayed", 9, 310, "MN-3"),
    "A104": ("Li Na", "shipped", 0, 80, "CB-4"),
    "A105": ("Sara Cole", "pending", 0, 620, "MN-3"),
    "A106": ("Wang Wei", "pending", 0, 45, "MS-2"),
    "A107": ("Sara Cole", "delayed", 6, 20, "CB-4"),
}
_PRODUCTS = {
    "KB-1": ("keyboard", 120, 14),
    "MS-2": ("mouse", 45, 3),
    "MN-3": ("monitor", 310, 0),
    "CB-4": ("cable", 20, 52),
}


class Shop(World):
    def list_orders(self, status: Literal["pending", "shipped", "delayed"]) -> list[str]:
        """The ids of the orders with a status."""
        return [key for key in _ORDERS if self.get_order(key)["status"] == status]

    def get_order(self, order_id: str) -> Json:
        """One order. Returns {id, customer, email, status, days_late, total, sku}."""
        customer, status, late, total, sku = one(_ORDERS, order_id, "order")
        return {
            "id": order_id,
            "customer": customer,
            "email": f"{customer.split()[0].lower()}@example.com",
            "status": self.state.get(f"status/{order_id}", status),
            "days_late": late,
            "total": total,
            "sku": sku,
        }

    def list_products(self) -> list[Json]:
        """Every product. Returns a list of {sku, name, price, stock}."""
        return [
            {"sku": sku, "name": name, "price": price, "stock": stock}
            for sku, (name, price, stock) in _PRODUCTS.items()
        ]

    def refund(self, order_id: str, amount: float) -> Json:
        """Pay money back for an order. Returns {receipt}."""
        if amount > self.get_order(order_id)["total"]:
            raise ToolException("A refund cannot exceed the order's total.")
        return {"receipt": f"R-{order_id}-{self._add(f'refund/{order_id}', f'{amount:g}')}"}

    def cancel_order(self, order_id: str) -> Json:
        """Cancel an order. Returns {id, status}."""
        if (status := self.get_order(order_id)["status"]) != "pending":
            return {"error": f"Order {order_id} is {status} and cannot be cancelled."}
        self.state[f"status/{order_id}"] = "cancelled"
        return {"id": order_id, "status": "cancelled"}

    def order_stock(self, sku: str, quantity: int) -> Json:
        """Order more units from the supplier. Returns {purchase_id}."""
        one(_PRODUCTS, sku, "product")
        return {"purchase_id": f"P-{sku}-{self._add(f'purchase/{sku}', str(quantity))}"}

    def send_email(self, to: str, text: str) -> Json:
        """Send an email. Returns {message_id}."""
        return {"message_id": f"M-{to}-{self._add(f'mail/{to}', text)}"}


class Calendar(World):
    def __init__(self) -> None:
        self.state = {
            "E1": "2031-03-10 09:00 10:00 周会",
            "E2": "2031-03-10 10:00 12:00 Design review",
            "E3": "2031-03-10 13:00 15:00 客户拜访",
            "E4": "2031-03-10 16:00 17:00 Dentist",
            "E5": "2031-03-11 09:00 09:30 Stand-up",
            "E6": "2031-03-11 14:00 15:30 预算评审",
        }
        self._last = len(self.state)

    def list_events(self, date: str) -> list[Json]:
        """The events of a day (YYYY-MM-DD). Returns a list of {id, date, start, end, title}."""
        fields = ("id", "date", "start", "end", "title")
        rows = [[key, *text.split(" ", 3)] for key, text in self.state.items() if key[0] == "E"]
        return [dict(zip(fields, row, strict=True)) for row in rows if row[1] == date]

    def create_event(self, title: str, date: str, start: str, end: str) -> Json:
        """Add an event. Times are HH:MM, and it may not overlap another. Returns {id}."""
        self._require_free(date, start, end, None)
        self._last += 1
        self.state[f"E{self._last}"] = f"{date} {start} {end} {title}"
        return {"id": f"E{self._last}"}

    def move_event(self, event_id: str, date: str, start: str, end: str) -> Json:
        """Give an event another time. Returns {id}."""
        title = one(self.state, event_id, "event").split(" ", 3)[3]
        self._require_free(date, start, end, event_id)
        self.state[event_id] = f"{date} {start} {end} {title}"
        return {"id": event_id}

    def delete_event(self, event_id: str) -> Json:
        """Remove an event. Returns {deleted}."""
        one(self.state, event_id, "event")
        del self.state[event_id]
        return {"deleted": event_id}

    def _require_free(self, date: str, start: str, end: str, own: str | None) -> None:
        for event in self.list_events(date):
            if event["id"] != own and start < event["end"] and event["start"] < end:
                raise ToolException(f"That time is already taken by {event['title']}.")


class Files(World):
    def __init__(self) -> None:
        self.state = {
            "README.txt": "The service reads the file that deploy/active.txt names.",
            "deploy/active.txt": "deploy/green.ini",
            "deploy/blue.ini": "port=8010\nworkers=2",
            "deploy/green.ini": "port=8443\nworkers=6",
            "sales/jan.csv": "item,amount\ntea,120\ncoffee,340",
            "sales/feb.csv": "item,amount\ntea,95\ncoffee,410\ncocoa,60",
            "笔记/待办.txt": "[x] 交房租\n[ ] 续签合同\n[ ] 预约体检\n[x] 买打印纸",
            "笔记/会议.txt": "发布日期定为4月18日。预算上限是35000元。",
            "cache/a.tmp": "",
            "cache/b.tmp": "",
            "cache/keep.txt": "Not a temporary file.",
        }

    def list_files(self) -> list[str]:
        """The path of every file."""
        return sorted(self.state)

    def read_file(self, path: str) -> str:
        """A file's text."""
        return str(one(self.state, path, "file"))

    def write_file(self, path: str, text: str) -> Json:
        """Create or replace a file. Returns {path}."""
        self.state[path] = text
        return {"path": path}

    def delete_file(self, path: str) -> Json:
        """Delete a file. Returns {deleted}."""
        self.read_file(path)
        del self.state[path]
        return {"deleted": path}


class Library(World):
    """Few tools with plain results, for small models."""

    def get_author(self, title: str) -> str:
        """The author of a book."""
        return str(self._book(title)[0])

    def get_copies(self, title: str) -> int:
        """How many copies of a book are on the shelf."""
        return int(self._book(title)[1])

    def get_loan(self, member: str) -> str:
        """The title of the book that a member has borrowed."""
        return str(one({"mia": "Salt Road", "omar": "Blue Kite"}, member.lower(), "member"))

    def send_message(self, member: str, text: str) -> str:
        """Send a message to a member."""
        self.get_loan(member)
        return f"sent as message {self._add(f'message/{member.lower()}', text)}"

    def _book(self, title: str) -> Any:
        return one(_BOOKS, title.lower().strip("《》"), "book")


_BOOKS = {"salt road": ("Ines Varga", 23), "blue kite": ("Pavel Okoro", 58), "山月": ("林秋白", 16)}

WORLDS: dict[str, type[World]] = {
    "shop": Shop,
    "calendar": Calendar,
    "files": Files,
    "library": Library,
}
