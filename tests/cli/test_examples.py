"""The three jobs in examples/, from the command line. Only the model is scripted."""

import csv
import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.cli import jobs
from tests.cli.conftest import as_json, planloom, prompt_of

EXAMPLES = Path(__file__).parents[2] / "examples"


def goal_of(example):
    left_over = shutil.ignore_patterns("credits.jsonl", "report.md", ".*")
    shutil.copytree(EXAMPLES / example, ".", dirs_exist_ok=True, ignore=left_over)
    return Path("goal.txt").read_text()


def test_three_products_are_compared_into_a_report_with_checked_sources(model):
    handler = partial(SimpleHTTPRequestHandler, directory=EXAMPLES / "compare_products/site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        goal = goal_of("compare_products").replace("http://127.0.0.1:8800", site)
        model.replies += jobs.compare_products(site)
        asked = planloom("run", goal, "--allow-private", "127.0.0.1", status=4)
        server.shutdown()
    assert "+++ report.md" in asked.stderr and not Path("report.md").exists()
    answer = planloom("resume", "last", "yes").stdout
    assert f"| {site}/birch.html | 89 |" in Path("report.md").read_text()
    assert f"[source: {site}/birch.html]" in answer and "[source: reviews/birch.md]" in answer
    assert "[unverified source: reviews/prizes.md]" in answer


def test_a_401_is_found_and_fixed_with_a_test_that_fails_first(model):
    goal = goal_of("fix_login")
    model.replies += jobs.fix_login()
    before = Path("app.py").read_text()
    first = planloom("run", goal, status=4).stderr
    assert "+def test_an_address_with_capitals_logs_in" in first
    assert "$ python -m pytest -q" in planloom("resume", "last", "yes", status=4).stderr
    fix = planloom("resume", "last", "yes", "--approve", "run_command", status=4).stderr
    assert "-    account = accounts.get(email)" in fix and Path("app.py").read_text() == before
    planloom("resume", "last", "yes")
    assert "Sales@Example.com 401" in prompt_of(model.requests[1])
    assert "1 failed" in as_json("show", "--step", "before")["output"]
    assert "3 passed" in as_json("show", "--step", "after")["output"]


def test_200_rows_are_worked_through_an_mcp_server_with_one_question(model):
    goal = goal_of("spreadsheet")
    model.replies += jobs.spreadsheet()
    calls = as_json("run", goal, "--mcp", "mcp.json", status=4)["request"]["action_requests"]
    assert not Path("credits.jsonl").exists()
    late = [s["order_id"] for s in as_json("show", "--step", "shipments") if s["days_late"] > 3]
    answer = planloom("resume", "last", "yes").stdout
    rows = csv.DictReader(Path("orders.csv").read_text().splitlines())
    owed = {row["order_id"]: float(row["shipping_fee"]) for row in rows if row["order_id"] in late}
    credits = list(map(json.loads, Path("credits.jsonl").read_text().splitlines()))
    assert len(calls) == len(credits) == len(owed) > 10
    assert {credit["order_id"]: credit["amount"] for credit in credits} == owed
    assert answer.startswith(f"Credited {len(owed)} of 200 orders.")
    assert len(model.requests) == 1
