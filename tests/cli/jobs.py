"""What a model would reply in each of the three example jobs, and a tool that pays."""

import re

# A sync tool that blocks in its second payment for as long as the file `hold` exists.
PAY = """
import pathlib, time

def pay(order: int) -> dict:
    'Pay an order.'
    with open('paid.txt', 'a') as file:
        file.write(f'{order}\\n')
    while order == 2 and pathlib.Path('hold').exists():
        time.sleep(0.02)
    return {'receipt': order}
"""


def compare_products(site):
    pages = [f"{site}/{name}.html" for name in ("alder", "birch", "cedar")]

    def report(request):
        """Written from what the prompt holds, so a page or review that is missing shows."""
        seen = str(request["messages"])
        prices = re.findall(r"(\d+) euros", seen)
        rows = [f"| {page} | {price} |" for page, price in zip(pages, prices, strict=True)]
        fault = re.search(r"The lid's hinge broke", seen.replace("\\", ""))[0]
        return "\n".join(["| Kettle | Euros |", "|---|---|", *rows, "", f"{fault} (alder.md)."])

    plan = {
        "steps": [
            {"id": "pages", "tool": "fetch_page", "for_each": pages, "args": {"url": "{{item}}"}},
            {"id": "files", "tool": "list_files", "args": {"path": "reviews"}},
            {"id": "views", "tool": "read_file", "for_each": "files", "args": {"path": "{{item}}"}},
            {"id": "report", "think": "Write the report from {{pages}} and {{views}}"},
            {
                "id": "saved",
                "tool": "write_file",
                "args": {"path": "report.md", "content": "{{report}}"},
                "check": "result['bytes'] > 0",
            },
        ]
    }
    answer = (
        "I wrote `report.md`. Take the **Birch Pro**:\n\n"
        f"- It has a 3-year warranty [source: {pages[1]}]\n"
        "- It lasted two years of heavy use [source: reviews/birch.md]\n"
        "- It won a prize [source: reviews/prizes.md]"
    )
    return [plan, report, answer]


def fix_login():
    scouting = {
        "steps": [
            {"id": "code", "tool": "read_file", "args": {"path": "app.py"}},
            {"id": "log", "tool": "search_files", "args": {"pattern": " 401$", "glob": "*.txt"}},
            {"id": "tests", "tool": "read_file", "args": {"path": "test_app.py"}},
        ],
        "open": True,
        "todo": ["add a test that fails", "fix the cause", "run the tests"],
    }
    test = (
        "\n\ndef test_an_address_with_capitals_logs_in():\n"
        '    assert post("/register", email="Sales@Example.com", password="right") == 201\n'
        '    assert post("/login", email="Sales@Example.com", password="right") == 200\n'
    )
    pytest = {"tool": "run_command", "args": {"command": "python -m pytest -q"}}
    edit = {"path": "app.py", "old": ".get(email)", "new": ".get(email.strip().lower())"}
    mending = {
        "steps": [
            {
                "id": "add_test",
                "tool": "write_file",
                "args": {"path": "test_app.py", "content": "{{tests}}" + test},
            },
            {"id": "before", **pytest, "check": "'1 failed, 2 passed' in result['output']"},
            {"id": "fix", "tool": "edit_file", "args": edit},
            {"id": "after", **pytest, "again": True, "check": "result['exit_code'] == 0"},
        ]
    }
    answer = "`register` lowercases the address and `login` did not [source: app.py]. Now it does."
    return [scouting, mending, answer]


def spreadsheet():
    steps = [
        {"id": "orders", "tool": "read_table", "args": {"path": "orders.csv"}},
        {
            "id": "shipments",
            "tool": "get_shipment",
            "for_each": "orders",
            "args": {"order_id": "{{item['order_id']}}"},
        },
        {
            "id": "credits",
            "tool": "issue_credit",
            "for_each": "[o for o, s in zip(orders, shipments) if s['days_late'] > 3]",
            "args": {"order_id": "{{item['order_id']}}", "amount": "{{item['shipping_fee']}}"},
            "check": "result['receipt']",
        },
    ]
    return [{"steps": steps, "answer": "Credited {{len(credits)}} of {{len(orders)}} orders."}]
