import enum
import io
import json
import socket
import urllib.error
import urllib.request
from dataclasses import dataclass

import httpx
import pytest
import requests
from langchain_core.tools import StructuredTool, ToolException
from pydantic import BaseModel

from planloom import declare, read_only
from planloom.adapter.tool import Tool
from planloom.adapter.tool_errors import classify, failure_sign, flags_success
from planloom.redaction import is_secret, redact
from tests.adapter.kit import runtime


def pay(cents: int):
    """Pay."""


WRITE, READ = Tool(pay), Tool(read_only(pay))


def http_error(status, headers=None, history=None):
    request = httpx.Request("POST", "http://service.invalid/")  # never sent
    response = httpx.Response(status, headers=headers, request=request, history=history)
    return httpx.HTTPStatusError("failed", request=request, response=response)


def chained(error, **links):
    for name, link in links.items():
        setattr(error, f"__{name}__", link)
    return error


def sdk_error(**attributes):
    return type("ApiError", (Exception,), attributes)("failed")


@pytest.mark.parametrize(
    ("error", "not_applied", "transient"),
    [
        (ToolException("lock the doors first"), True, False),
        (chained(ToolException("no such order"), context=KeyError("a")), True, False),
        (chained(ToolException("no"), cause=http_error(404)), True, False),
        (chained(ToolException("no"), cause=http_error(504)), False, True),
        (chained(ToolException("no"), context=httpx.ReadTimeout("")), False, True),
        (http_error(422), True, False),
        (http_error(404, history=[httpx.Response(303)]), False, False),
        (http_error(500), False, True),
        (chained(RuntimeError("x"), cause=httpx.ConnectError("")), True, True),
        (chained(KeyError("id"), context=httpx.ConnectError("")), False, True),
        (RuntimeError("connection refused, 404"), False, True),
        (requests.ConnectionError(ConnectionResetError()), False, True),
        (TimeoutError(), False, True),
        (KeyError("id"), False, False),
        (urllib.error.HTTPError("", 403, "", {}, io.BytesIO()), True, False),
        (sdk_error(status_code=429), True, True),
        (sdk_error(status=502), False, True),
        (sdk_error(response={"ResponseMetadata": {"HTTPStatusCode": 400}}), True, False),
    ],
    ids=range(18),
)
def test_only_an_errors_type_or_status_shows_that_a_write_was_not_applied(
    error, not_applied, transient
):
    failure = classify(error, WRITE)
    assert (failure.not_applied, failure.transient) == (not_applied, transient)


@pytest.mark.parametrize("send", [httpx.post, requests.post, urllib.request.urlopen])
def test_a_call_that_never_connected_was_not_applied(send, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises((OSError, httpx.ConnectError)) as raised:
            send(f"http://127.0.0.1:{closed.getsockname()[1]}/", timeout=5)
    assert classify(raised.value, WRITE).not_applied


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"Retry-After": "8"}, 8),
        ({"retry-after-ms": "500"}, 0.5),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"Retry-After": "soon"}, None),
    ],
)
def test_a_throttle_says_how_long_to_wait(headers, wait):
    error = http_error(429, headers)
    for failure in (classify(error, READ), failure_sign(error.response, READ)):
        assert (failure.throttled, failure.retry_after) == (True, wait)


async def failure_of(function, cents, **options):
    tool = Tool(StructuredTool.from_function(function, description="Pay.", **options))
    with pytest.raises((ToolException, ValueError)) as raised:
        await tool.call({"cents": cents}, "1", "1", {}, runtime())
    return classify(raised.value, tool)


async def test_refused_arguments_are_not_applied_but_a_reply_that_fails_validation_is_in_doubt():
    class Receipt(BaseModel):
        id: int

    def charge(cents: int):
        return Receipt(id=None)

    assert (await failure_of(charge, "many")).not_applied
    assert not (await failure_of(charge, 1)).not_applied


async def test_only_what_the_tools_author_wrote_is_public():
    def charge(cents: int):
        raise ToolException("table cards_v2 is locked")

    assert (await failure_of(charge, 1)).public == "table cards_v2 is locked"
    assert classify(KeyError("cards_v2"), WRITE).public is None
    for failure in (
        await failure_of(charge, 1, handle_tool_error=lambda _: "Sorry"),
        await failure_of(charge, "many", handle_validation_error="Sorry"),
    ):
        assert (failure.message, failure.public, failure.not_applied) == ("Sorry", "Sorry", True)


class Status(enum.Enum):
    FAILED = "failed"


@dataclass
class Reply:
    status: Status


@pytest.mark.parametrize(
    ("value", "ambiguous"),
    [
        ("Error: lock the doors first", False),
        ("Payment failed: card declined", False),
        ("余额不足，支付失败", False),
        ("Error: 504 Gateway Timeout", True),
        ("请求超时", True),
        ({"ok": False}, False),
        ('{"success": false}', False),
        ({"id": 7, "status": "FAILED"}, False),
        (Reply(Status.FAILED), False),
        ({"errcode": 40001, "errmsg": "bad"}, False),
        ({"code": 1002, "msg": "no"}, False),
        ({"statusCode": 502}, True),
        ({"data": {"error": {"message": "no"}}}, False),
        ({"results": [{"ok": True}, {"ok": False}]}, True),
        ({"ann": "sent", "bob": "failed"}, True),
        (["sent", "Error: no such user"], True),
        ([{"type": "text", "text": "Could not send"}], False),
        (httpx.Response(200, json={"ok": False}), False),
        (httpx.Response(500), True),
        (False, False),
    ],
    ids=range(20),
)
def test_a_sign_of_failure_from_a_write_is_found_and_settles_nothing(value, ambiguous):
    sign = failure_sign(value, WRITE)
    assert (sign.ambiguous, sign.not_applied, flags_success(value)) == (ambiguous, False, False)


def test_a_saved_record_that_is_handed_back_is_no_sign_of_failure():
    cells = {"Ticket": "T7", "Status": "Unknown product"}
    result = {"success": True, "row": {"id": 3, "cells": cells}}
    assert failure_sign(result, WRITE, {"cells": cells}) is None
    assert failure_sign(result, WRITE, {"cells": json.dumps(cells)}) is None
    assert failure_sign(result, WRITE, {"cells": cells | {"Status": "Open"}})
    assert failure_sign({"row": {**cells, "error": "locked"}}, WRITE, {"cells": cells})
    assert failure_sign(cells, WRITE, cells) is None
    assert failure_sign({"status": "failed"}, WRITE, {"id": 1, "status": "failed"})


def test_a_response_with_a_4xx_was_not_applied():
    sign = failure_sign(httpx.Response(402, text="declined"), WRITE)
    assert sign.not_applied and "declined" in sign.message


@pytest.mark.parametrize(
    ("value", "flagged"),
    [
        (None, False),
        ("Imported 512 rows, 0 failed, no errors", False),
        ('Sent "Payment failed" to ann', False),
        ("Wrote logs/error.txt", False),
        ({"id": 1, "title": "Error: login fails", "labels": ["error"], "error": None}, False),
        ({"exit_code": 1, "output": "Error: 2 tests failed"}, False),
        ({"ok": True, "message": "The build failed"}, True),
        ('{"errcode": 0, "errmsg": "ok"}', True),
        ({"status": "success", "errors": []}, True),
        (httpx.Response(201), True),
        ("OK", True),
    ],
    ids=range(11),
)
def test_an_ordinary_result_of_a_write_is_no_failure(value, flagged):
    assert (failure_sign(value, WRITE), flags_success(value)) == (None, flagged)


@pytest.mark.parametrize(
    "value",
    [
        "Error: no such page",
        "错误：没有",
        '{"error": "down"}',
        {"status": "error"},
        {"ok": False, "error": "x"},
    ],
)
def test_a_bare_error_fails_a_read_unless_it_reads_documents(value):
    assert failure_sign(value, READ).message
    assert failure_sign(value, Tool(declare(read_only(pay), document=True))) is None


@pytest.mark.parametrize(
    "value",
    [
        {"id": 7, "status": "error", "error": "exit 2"},
        [{"error": "x"}],
        {"ok": False},
        {"status": "failed"},
        "It failed.",
        False,
    ],
)
def test_a_record_about_an_error_is_data_to_a_read(value):
    assert failure_sign(value, READ) is None


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://app:hunter2@db/shop",
        "redis://:p@ss/hunter2@cache:6379",
        "app:hunter2@tcp(db)/shop",
        "host=db password=hunter2 user=app",
        "Server=db;Pwd={a;hunter2};",
        "https://api.example.com/?key=hunter2&q=1",
        "{'Authorization': 'Bearer hunter2'}",
        "Authorization: Basic hunter2",
        '{"client_secret": "a hunter2"}',
        "X-Api-Key: hunter2",
        "密码：hunter2",
        "Incorrect key sk-hunter2hunter2hunter2",
        "-----BEGIN RSA PRIVATE KEY-----\nhunter2",
    ],
)
def test_secrets_reach_no_message(text):
    failure = classify(ToolException(text), WRITE)
    sign = failure_sign(f"Error: {text}", WRITE)
    assert "hunter2" not in failure.message + failure.public + sign.message
    assert redact(redact(text)) == redact(text)


@pytest.mark.parametrize(
    "text",
    [
        "invalid token: expired",
        "http://shop:8080/u/ann@example.com",
        "max_tokens=5",
        "KeyError: 'id'",
        "the bearer of news",
    ],
)
def test_ordinary_text_is_not_redacted(text):
    assert redact(text) == text


def test_a_secret_input_is_known_by_its_name_or_its_form():
    secret = {
        "apiKey": "x",
        "db_password": 1234,
        "密码": "x",
        "dsn": "mysql://a:b@c/d",
        "db": {"token": "x"},
    }
    ordinary = {"max_tokens": 5, "key": "colour", "page_token": "p2", "author": "ann", "token": ""}
    assert [name for name, value in (secret | ordinary).items() if is_secret(name, value)] == list(
        secret
    )


@pytest.mark.parametrize(
    ("error", "transient"),
    [("No messages match 'visa'", False), ("E17", False), ("Internal error", True), ("busy", True)],
)
def test_a_returned_error_is_tried_again_only_if_it_looks_like_an_outage(error, transient):
    assert failure_sign({"success": False, "error": error}, READ).transient == transient
