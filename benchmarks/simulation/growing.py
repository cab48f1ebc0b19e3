"""Jobs of any size, for `benchmarks.scale`."""

from typing import Any

from benchmarks.simulation.jobs import Job, Tool, number


def get_link(key: str) -> dict[str, str]:
    """A record. Returns {next, text}."""
    return {"next": f"k{number(key)}", "text": key * 20}


def get_page(page: int) -> str:
    """A page of a large export."""
    return f"{number(page):09} " * 100_000


def pay(invoice: int) -> dict[str, str]:
    """Pay an invoice. Returns {receipt}."""
    return {"receipt": f"R{number(invoice)}"}


def chain(size: int) -> Job:
    source = f"""
        link = get_link("k")
        for _ in range({size - 1}):
            link = get_link(link["next"])
        """
    tools = [Tool(get_link, serial=True)]
    return Job("chain", "Follow the links.", tools, [source], 5, "link['next']")


def fan_out(size: int) -> Job:
    source = f"links = [get_link(str(n)) for n in range({size})]"
    return Job("fan-out", "Read each record.", [Tool(get_link)], [source], 5, "len(links)")


def pages(size: int) -> Job:
    source = f"pages = [get_page(n) for n in range({size})]"
    return Job("pages", "Measure the export.", [Tool(get_page)], [source], 5, "sum(map(len,pages))")


def payments(size: int) -> Job:
    source = f"""
        for invoice in range({size}):
            paid = pay(invoice)
            assert paid["receipt"]
        """
    tools = [Tool(pay, writes=True, serial=True)]
    return Job("payments", "Pay each invoice.", tools, [source], 5, "paid['receipt']")


def chain_steps(size: int) -> list[dict[str, Any]]:
    ids = [*(f"s{n}" for n in range(size - 1)), "link"]
    keys = ["k", *(f"{{{{{id}['next']}}}}" for id in ids[:-1])]
    return [
        {"id": id, "tool": "get_link", "args": {"key": key}}
        for id, key in zip(ids, keys, strict=True)
    ]


def payment_steps(size: int) -> list[dict[str, Any]]:
    ids = [*(f"s{n}" for n in range(size - 1)), "paid"]
    return [
        {"id": id, "tool": "pay", "args": {"invoice": n}, "check": "result['receipt']"}
        for n, id in enumerate(ids)
    ]
