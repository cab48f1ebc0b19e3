import threading
from datetime import date
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Annotated, Literal, TypedDict

import pytest
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool, StructuredTool, tool
from langchain_core.tools import Tool as SingleInputTool
from pydantic import BaseModel, Field, v1

from planloom import declare, read_only
from planloom.adapter.tool import Tool, adapt
from planloom.plan.values import Opaque, fingerprint
from tests.adapter.kit import called


def with_schema(properties, name="echo", **more):
    schema = {"type": "object", "properties": properties, **more}
    return StructuredTool(name=name, description="Echo.", args_schema=schema, func=lambda **k: k)


@pytest.mark.parametrize(
    "name", ["config", "args", "kwargs", "callbacks", "run_manager", "self", "_id", "type"]
)
@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_an_argument_arrives_whatever_its_name(name, kind):
    space = {}
    exec(f"{kind} job(first: int, {name}: str = 'default'): return first, {name}", space)
    assert Tool(space["job"]).parameters == ["first", name]
    assert await called(space["job"], "1", **{name: "given"}) == (1, "given")
    assert await called(space["job"], 1) == (1, "default")
    assert await called(with_schema({name: {"type": "string"}}), "given") == {name: "given"}


async def test_star_arguments_are_spread_and_checked():
    @tool
    def add(first: int, /, *more: int, scale: int = 1, **labels: str):
        """Add."""
        return first, more, scale, labels

    assert (
        Tool(add).listing == "add(first:int, *more:int, scale:int=1, **labels:str) [writes]: Add."
    )
    assert await called(add, 1, 2, "3", city="Oslo") == (1, (2, 3), 1, {"city": "Oslo"})
    assert await called(add, 1, more=[2], labels={"a": "b"}) == (1, (2,), 1, {"a": "b"})
    assert "city" in Tool(add).argument_errors({"first": 1, "city": None})[0]


@pytest.mark.parametrize(("model", "field"), [(BaseModel, Field), (v1.BaseModel, v1.Field)])
@pytest.mark.parametrize("args", [{"from": "a", "perPage": 3}, {"sender": "a", "size": 3}])
async def test_an_aliased_field_takes_either_name(model, field, args):
    class Query(model):
        sender: str = field(alias="from")
        size: int = field(10, alias="perPage")

    inbox = StructuredTool(
        name="inbox", args_schema=Query, func=lambda sender, size: (sender, size)
    )
    assert await called(inbox, **args) == ("a", 3)


async def test_every_kind_of_langchain_tool_can_be_called():
    class Shout(BaseTool):
        name: str = "shout"
        description: str = "Shout."

        def _run(self, text: str, config: RunnableConfig, run_manager=None):
            return text.upper()

    class Async(Shout):
        async def _arun(self, *args, **kwargs):
            return self._run(*args, **kwargs)

    class Guarded(Shout):
        def invoke(self, input, config=None, **kwargs):
            return super().invoke({"text": input["text"][:3]}, config, **kwargs)

    class Text(TypedDict):
        text: str

    chain = RunnableLambda(lambda given: given["text"].upper()).as_tool(
        arg_types=Text.__annotations__
    )
    for made in (Shout(), Async(), chain, SingleInputTool("shout", str.upper, "Shout.")):
        assert len(Tool(made).parameters) == 1
        assert await called(made, "tea") == "TEA"
    assert await called(Guarded(), "teapot") == "TEA"


async def test_typed_values_arrive_in_the_type_that_the_tool_asks_for():
    def book(price: Decimal, day: date, scan: bytes, note: str, extra: str | None):
        return price, day, scan, note, extra

    day, price = date(2030, 1, 2), Decimal("0.10")
    assert await called(book, price, day, b"\xff", price, day) == (
        price,
        day,
        b"\xff",
        "0.10",
        "2030-01-02",
    )
    kinds = {
        "n": {"type": "number"},
        "day": {"type": "string", "format": "date"},
        "ids": {"type": "array"},
    }
    assert await called(with_schema(kinds), price, day, (1, 2)) == {
        "n": 0.1,
        "day": "2030-01-02",
        "ids": [1, 2],
    }


def test_a_dict_reaches_a_text_argument_as_json_text():
    save = Tool(with_schema({"body": {"type": "string"}, "data": {}}))
    assert save.fit({"body": {"a": 1}, "data": [1]}) == {"body": '{"a":1}', "data": [1]}
    assert save.fit({"body": [1]}, as_json_text=lambda _: "[ 1 ]") == {"body": "[ 1 ]"}
    assert "Socket" in save.argument_errors({"data": [Opaque("Socket", "…")]})[0]


def test_none_leaves_an_argument_out_but_never_stands_for_its_default():
    refund = Tool(
        with_schema({"note": {"type": "string"}, "cents": {"type": "integer", "default": 9}})
    )
    assert refund.fit({"note": None}) == {}
    assert "cents" in refund.argument_errors({"cents": None})[0]


@pytest.mark.parametrize(
    ("positional", "keywords", "cause"),
    [
        ([1, 2, 3], {}, "takes 2 positional arguments but 3 were given"),
        ([1], {"a": 1}, "multiple values for argument 'a'"),
        ([1], {"c": 1}, "unexpected keyword argument 'c'"),
        ([], {"b": 1}, "missing required arguments: 'a'"),
    ],
)
def test_a_call_is_bound_as_python_binds_it(positional, keywords, cause):
    with pytest.raises(TypeError, match=cause):
        Tool(with_schema({"a": {}, "b": {}}, required=["a"])).bind(positional, keywords)


DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}


@pytest.mark.parametrize(
    ("field", "more", "good", "bad"),
    [
        ({"$ref": "#/properties/n/anyOf/0"}, {}, 1, "x"),
        ({"$ref": "#/definitions/a~1b"}, {"definitions": {"a/b": {"type": "boolean"}}}, True, 1),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, DRAFT_4, 0.5, 0),
        ({"type": "array", "items": [{"type": "string"}]}, {}, ["a"], [1]),
        ({"type": "string", "nullable": True}, {}, None, True),
        ({"anyOf": [{"$ref": "#"}, {"type": "null"}]}, {}, {"x": None}, 1),
        (True, {}, 1, None),
        ({"type": "string", "pattern": r"^\p{L}+$"}, {}, "Tromsø", None),
        ({"$ref": "#/nowhere"}, {}, 1, None),
        ({"type": "any", "required": True}, {}, 1, None),
    ],
    ids=range(10),
)
def test_json_schemas_of_any_draft_are_listed_and_checked(field, more, good, bad):
    made = Tool(with_schema({"x": field, "n": {"anyOf": [{"type": "integer"}]}}, **more))
    assert made.listing.startswith("echo(x:")
    assert made.argument_errors({"x": good, "n": 1}) == []
    assert "(n: " in made.argument_errors({"x": good, "n": "one"})[0]
    assert bad is None or "(x: " in made.argument_errors({"x": bad})[0]


def test_a_reference_to_an_address_is_not_fetched():
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        made = Tool(with_schema({"x": {"$ref": f"http://127.0.0.1:{server.server_port}/x.json"}}))
        errors = made.argument_errors({"x": 1})
        server.shutdown()
    assert (errors, asked) == ([], [])


def test_the_listing_is_a_python_signature():
    class Row(BaseModel):
        id: int
        total: Decimal

    def find(
        query: Annotated[str, Field(description="words")],
        sort: Literal["a", "z"] = "a",
        top: int | None = None,
    ) -> list[Row]:
        """Find rows."""

    assert Tool(read_only(find)).listing == (
        'find(query:str (words), sort:"a"|"z"="a", top:int=None)'
        " -> [{id:int, total:Decimal}]: Find rows."
    )
    mail = with_schema({"from": {"type": "string"}}, "send-mail", required=["from"])
    assert Tool(mail).listing == 'send_mail(**{"from":str}) [writes]: Echo.'


def test_every_tool_gets_a_python_name_of_its_own():
    names = ["get-user", "get.user", "get_user", "class", "2fa", "查询"]
    tools = adapt([with_schema({}, name) for name in names], {})
    expected = ["get_user_", "get_user__", "get_user", "class_", "_2fa", "查询"]
    assert [each.python_name for each in tools.values()] == expected


def test_one_call_has_one_fingerprint_however_it_is_written():
    def pay(cents: int, day: date, note: str = "none"): ...

    made = Tool(pay)
    stored = fingerprint("pay", {"cents": 10, "day": "2030-01-02"})
    assert made.fingerprint({"cents": "10", "day": "2030-01-02", "note": "none"}) == stored
    assert made.fingerprint({"cents": Decimal(10), "day": date(2030, 1, 2)}) == stored


def test_hints_are_read():
    made = Tool(declare(with_schema({}), rerun=True, errors_are_refusals=True))
    assert (made.rerun, made.errors_are_refusals, made.return_direct) == (True, True, False)
