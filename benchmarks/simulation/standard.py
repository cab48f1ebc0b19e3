"""The eight jobs that the design's targets were set on."""

from benchmarks.simulation.jobs import Job, Tool, number, prose


def get_weather(city: str) -> dict:
    """Today's weather in a city. Returns {celsius, sky}."""
    return {"celsius": number(city) % 30, "sky": "clear"}


def find_product(brand: str) -> dict:
    """A brand's flagship charger. Returns {asin, title}."""
    return {"asin": f"B{number(brand)}", "title": prose(brand, 80)}


def get_listing(asin: str) -> dict:
    """A product's listing. Returns {price, rating, description}."""
    return {"price": number(asin) % 90, "rating": 4.5, "description": prose(asin, 1500)}


def get_reviews(asin: str) -> list:
    """A product's worst reviews. Returns a list of strings."""
    return [prose((asin, i), 300) for i in range(8)]


def get_employee(employee_id: str) -> dict:
    """An employee's record. Returns {name, manager_id, notes}."""
    return {
        "name": prose(employee_id, 12),
        "manager_id": f"E{number(employee_id)}",
        "notes": prose(employee_id, 600),
    }


def resolve_host(domain: str) -> dict:
    """The host that serves a domain. Returns {host}."""
    return {"host": f"h{number(domain)}"}


def get_certificate(host: str) -> dict:
    """A host's certificate. Returns {serial, chain}."""
    return {"serial": f"s{number(host)}", "chain": prose(host, 800)}


def check_revocation(serial: str) -> dict:
    """Whether a certificate is revoked. Returns {serial, revoked}."""
    return {"serial": serial, "revoked": number(serial) % 4 == 0}


def list_orders(status: str) -> list:
    """The ids of all orders with a status. Returns a list of strings."""
    return [f"O{number(status, i)}" for i in range(60)]


def get_order(order_id: str) -> dict:
    """One order. Returns {id, days_late, total, history}."""
    seed = number(order_id)
    return {
        "id": order_id,
        "days_late": seed % 10,
        "total": seed % 500,
        "history": prose(order_id, 500),
    }


def refund_order(order_id: str, amount: int) -> dict:
    """Refund an order. Returns {receipt}."""
    return {"receipt": f"R{number(order_id, amount)}"}


def export_page(page: str) -> str:
    """A wiki page's text."""
    return prose(page, 3000)


def translate(text: str, language: str) -> str:
    """The text in another language."""
    return prose((text, language), len(text))


def publish(title: str, body: str) -> dict:
    """Publish an article. Returns {slug}."""
    return {"slug": f"a{number(title, body)}"}


def search_code(pattern: str) -> str:
    """Matching lines of the repository."""
    return prose(pattern, 1200)


def read_source(path: str) -> str:
    """A source file's text."""
    return prose(path, 4000)


BRANDS = '["Anker", "Baseus", "UGREEN"]'
DOMAINS = repr([f"shop{i}.example" for i in range(8)])

JOBS = [
    Job("chat", "What is 1+1?", [Tool(get_weather)], answer_tokens=10),
    Job(
        "lookup",
        "How is the weather in Beijing?",
        [Tool(get_weather)],
        ['weather = get_weather("Beijing")'],
        answer_tokens=30,
        reports="weather['celsius']",
    ),
    Job(
        "explore",
        "Why does the login endpoint return 401?",
        [Tool(search_code, 0.1), Tool(read_source, 0.1)],
        [
            'print(search_code("401"))',
            'print(read_source("src/auth.py"))',
            'print(search_code("TOKEN_TTL"))',
            'print(read_source("src/config.py"))',
        ],
        answer_tokens=120,
    ),
    Job(
        "compare",
        "Compare the flagship chargers of Anker, Baseus and UGREEN: price, rating, complaints.",
        [
            Tool(find_product, long_tail=True),
            Tool(get_listing, long_tail=True),
            Tool(get_reviews, long_tail=True, beside=get_listing),
        ],
        [
            f"""
            def look(brand):
                asin = find_product(brand)["asin"]
                listing, reviews = get_listing(asin), get_reviews(asin)
                return brand, listing["price"], listing["rating"], reviews
            rows = [look(b) for b in {BRANDS}]
            """
        ],
        answer_tokens=250,
        script=f"await Promise.all({BRANDS}.map(async brand => {{"
        " const {asin} = await tools.findProduct({brand});"
        " const [l, reviews] = await Promise.all("
        "[tools.getListing({asin}), tools.getReviews({asin})]);"
        " return [brand, l.price, l.rating, reviews]; }))",
    ),
    Job(
        "chain",
        "Who is seven levels above employee E1?",
        [Tool(get_employee, 0.2, serial=True)],
        [
            """
            employee = get_employee("E1")
            for _ in range(7):
                employee = get_employee(employee["manager_id"])
            """
        ],
        answer_tokens=20,
        reports="employee['name']",
        script="let e = await tools.getEmployee({employee_id: 'E1'});"
        " for (let i = 0; i < 7; i++) e = await tools.getEmployee({employee_id: e.manager_id});"
        " e.name",
    ),
    Job(
        "pipelines",
        f"Which of these domains has a revoked certificate? {DOMAINS}",
        [Tool(run, long_tail=True) for run in (resolve_host, get_certificate, check_revocation)],
        [
            f"""
            revoked = [d for d in {DOMAINS}
                if check_revocation(get_certificate(resolve_host(d)["host"])["serial"])["revoked"]]
            """
        ],
        reports="revoked",
        script=f"(await Promise.all({DOMAINS}.map(async domain => {{"
        " const {host} = await tools.resolveHost({domain});"
        " const {serial} = await tools.getCertificate({host});"
        " return (await tools.checkRevocation({serial})).revoked && domain; }))).filter(Boolean)",
    ),
    Job(
        "batch",
        "Refund in full every delayed order that is more than five days late.",
        [Tool(list_orders), Tool(get_order, 0.3), Tool(refund_order, 0.3, writes=True)],
        [
            """
            orders = [get_order(i) for i in list_orders("delayed")]
            late = [o for o in orders if o["days_late"] > 5]
            refunds = [refund_order(o["id"], o["total"]) for o in late]
            assert all(r["receipt"] for r in refunds)
            """
        ],
        answer_tokens=40,
        reports="len(refunds)",
        script="const ids = await tools.listOrders({status: 'delayed'});"
        " (await Promise.all(ids.map(async order_id => {"
        " const o = await tools.getOrder({order_id});"
        " if (o.days_late > 5) return tools.refundOrder({order_id, amount: o.total}); })))"
        ".filter(r => r?.receipt).length",
    ),
    Job(
        "handoff",
        "Publish the wiki page 'Returns' in German and in French.",
        [Tool(export_page), Tool(translate, 1.5), Tool(publish, writes=True)],
        [
            """
            page = export_page("Returns")
            titles = {"de": "Retouren", "fr": "Retours"}
            slugs = [publish(t, translate(page, lang))["slug"] for lang, t in titles.items()]
            """
        ],
        answer_tokens=30,
        reports="slugs",
        script="const text = await tools.exportPage({page: 'Returns'});"
        " await Promise.all([['de', 'Retouren'], ['fr', 'Retours']]"
        ".map(async ([language, title]) =>"
        " tools.publish({title, body: await tools.translate({text, language})})))",
    ),
]
