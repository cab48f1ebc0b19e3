"""Jobs with many pages, many items or many rounds."""

from benchmarks.simulation.jobs import Job, Tool, number, prose
from benchmarks.simulation.standard import read_source, search_code

_PAGES, _PAGE_SIZE, _TEXTS = 12, 25, 300
_CURSORS = ["", *(f"c{number(page)}" for page in range(1, _PAGES)), ""]


def list_invoices(cursor: str) -> dict:
    """A page of invoices. Returns {items: [{id, customer, amount, paid}], next}.

    The first cursor is "", and so is `next` on the last page.
    """
    seeds = [number(cursor, i) for i in range(_PAGE_SIZE)]
    items = [
        {"id": f"I{n}", "customer": prose(n, 20), "amount": n % 900, "paid": n % 7 > 1}
        for n in seeds
    ]
    return {"items": items, "next": _CURSORS[_CURSORS.index(cursor) + 1]}


def list_feedback(week: int) -> list:
    """A week's feedback. Returns a list of {id, text}."""
    return [{"id": f"F{i}", "text": prose((week, i), 80)} for i in range(_TEXTS)]


def save_labels(labels: dict[str, str]) -> dict:
    """Store a label for each feedback id. Returns {saved}."""
    return {"saved": len(labels)}


def search(rounds: int) -> Job:
    """Each round follows a lead that the model found in the one before."""
    looks = ('print(search_code("retry_{}"))', 'print(read_source("src/billing/part_{}.py"))')
    return Job(
        "search",
        "Find out why some customers are charged twice.",
        [Tool(search_code, 0.1), Tool(read_source, 0.1)],
        [looks[n % 2].format(n) for n in range(rounds)],
        answer_tokens=150,
    )


JOBS = [
    Job(
        "paging",
        "What is the total of all unpaid invoices?",
        [Tool(list_invoices, 0.3, serial=True)],
        [
            """
            total, cursor = 0, ""
            while True:
                page = list_invoices(cursor)
                total += sum(i["amount"] for i in page["items"] if not i["paid"])
                cursor = page["next"]
                if not cursor:
                    break
            """
        ],
        answer_tokens=15,
        reports="total",
        script="let total = 0, cursor = ''; do {"
        " const page = await tools.listInvoices({cursor});"
        " for (const i of page.items) if (!i.paid) total += i.amount;"
        " cursor = page.next; } while (cursor); total",
    ),
    Job(
        "labelling",
        "Label each piece of week 12's feedback as bug, praise or request, and save the labels.",
        [Tool(list_feedback), Tool(save_labels, writes=True)],
        [
            """
            feedback = list_feedback(12)
            texts = [f["text"] for f in feedback]
            labels = think_each("Label this feedback as bug, praise or request.", texts)
            result = save_labels({f["id"]: label for f, label in zip(feedback, labels)})
            assert result["saved"] == len(feedback)
            """
        ],
        answer_tokens=15,
        reports="result['saved']",
        thought=lambda text: ("bug", "praise", "request")[number(text) % 3],
    ),
    search(40),
]
