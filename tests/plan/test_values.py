import enum
import hashlib
import io
import itertools
import json
import sqlite3
import uuid
from collections import Counter, deque
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import PurePosixPath

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, SecretStr

from planloom.plan.values import (
    Opaque,
    as_text,
    compact,
    dumps,
    fingerprint,
    for_people,
    jsonable,
    loads,
    opaque_in,
    parse_json_text,
    plain,
    preview,
    shorten_args,
)

TEXT = st.text(max_size=4) | st.sampled_from(["$", "dict", "tuple"])
JSON_SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT
JSON = st.recursive(
    JSON_SCALARS, lambda each: st.lists(each) | st.dictionaries(TEXT, each), max_leaves=8
)
SCALARS = st.one_of(
    JSON_SCALARS,
    st.binary(max_size=4),
    st.decimals(allow_nan=False),
    st.dates(),
    st.times(),
    st.datetimes(timezones=st.sampled_from([None, UTC])),
    st.timedeltas(),
)
KEYS = SCALARS | st.tuples(SCALARS, SCALARS)
VALUES = st.recursive(
    SCALARS | st.sets(KEYS, max_size=3),
    lambda each: st.lists(each) | st.tuples(each, each) | st.dictionaries(KEYS, each),
    max_leaves=8,
)
quickly = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def same(one, other):
    if type(one) is not type(other) or one != other:
        return False
    if isinstance(one, dict):
        return same(list(one.items()), list(other.items()))
    return not isinstance(one, list | tuple) or all(map(same, one, other))


@quickly
@given(VALUES)
def test_a_value_reads_back_from_storage_as_it_was(value):
    assert same(loads(dumps(plain(value))), value)
    assert fingerprint(loads(dumps(value))) == fingerprint(value)
    assert json.loads(json.dumps(jsonable(value), allow_nan=False)) == jsonable(value)
    assert len(preview(value, 30)) <= 30


@pytest.mark.parametrize("beside", [None, Decimal(1)])
def test_a_tools_own_dict_is_never_taken_for_a_tag(beside):
    stored = json.loads(dumps([date(2030, 1, 2), (1, 2)]))
    assert same(loads(dumps([stored, beside])), [stored, beside])
    assert loads(json.dumps(stored)) == stored


@quickly
@given(JSON)
def test_ordinary_json_is_stored_as_format_1_stored_it(value):
    assert dumps(value) == json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def test_the_fingerprint_of_ordinary_json_is_that_of_format_1():
    text = b'["pay", {"amount": 5, "tags": [1.5, null, true], "to": "\\u5f20"}]'
    args = {"to": "张", "tags": [1.5, None, True], "amount": 5.0}
    assert fingerprint("pay", args) == hashlib.blake2b(text, digest_size=10).hexdigest()


def test_fingerprints_follow_equality():
    assert fingerprint(Decimal("9.50"), {2: 1, "a": {1, 2}}) == fingerprint(
        9.5, {"a": {2, 1}, 2: 1}
    )
    unlike = [{1: 0}, {"1": 0}, b"a", "a", date(2030, 1, 1), "2030-01-01", 0.1, {1}, [1]]
    unlike += [Decimal("0.1000000000000000000000000000000001")]
    assert len({fingerprint(each) for each in unlike}) == len(unlike)


class Colour(enum.Enum):
    RED = "red"


class Invoice(BaseModel):
    total: Decimal = Field(serialization_alias="Total")
    due: date
    internal: str = Field("x", exclude=True)


@dataclass
class Box:
    inside: object


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (
            Invoice(total="1.10", due="2030-01-02"),
            {"Total": Decimal("1.10"), "due": date(2030, 1, 2)},
        ),
        (Box({Colour.RED: map(str, [1])}), {"inside": {"red": ["1"]}}),
        ([uuid.UUID(int=0), PurePosixPath("a/b")], [str(uuid.UUID(int=0)), "a/b"]),
        ([Counter([7]), deque([1]), range(2), {1: 2}.keys()], [{7: 1}, [1], [0, 1], [1]]),
        ([bytearray(b"a"), io.BytesIO(b"b"), frozenset([1])], [b"a", b"b", {1}]),
        (httpx.Response(201, json={"id": 1}), {"status": 201, "body": {"id": 1}}),
        (
            httpx.Response(200, content=b"\xff", headers={"content-type": "image/png"}),
            {"status": 200, "body": b"\xff"},
        ),
        ("lone \ud800", "lone ?"),
    ],
    ids=range(8),
)
def test_objects_become_their_data(value, data):
    assert same(plain(value), data)


def test_database_rows_keep_their_names_and_every_column():
    with closing(sqlite3.connect(":memory:")) as db:
        assert plain(db.execute("select 1, 'a'")) == [(1, "a")]
        db.row_factory = sqlite3.Row
        assert plain(db.execute("select 1 as id, 'a' as name")) == [{"id": 1, "name": "a"}]
        assert plain(db.execute("select 1 as id, 2 as id")) == [[("id", 1), ("id", 2)]]


def test_frames_series_and_arrays_become_their_data():
    pandas, numpy = pytest.importorskip("pandas"), pytest.importorskip("numpy")
    days = pandas.to_datetime(["2030-01-02", None])
    frame = pandas.DataFrame({"shop": ["a", "b"], "n": [1, 2], "price": [1.5, None], "day": days})
    first = {"shop": "a", "n": 1, "price": 1.5, "day": datetime(2030, 1, 2)}
    assert same(plain(frame), [first, {"shop": "b", "n": 2, "price": None, "day": None}])
    assert same(plain(frame.groupby("shop")[["n"]].sum())[1], {"shop": "b", "n": 2})
    assert same(plain([frame.n, frame.groupby("shop").n.sum()]), [[1, 2], {"a": 1, "b": 2}])
    assert same(plain({days[0]: numpy.int64(3), "x": days[1]}), {first["day"]: 3, "x": None})
    assert same(plain(numpy.array(["2030-01-02", "NaT"], "datetime64[ns]")), [first["day"], None])
    assert same(plain(Box(numpy.arange(2000)))["inside"], list(range(2000)))
    assert same(plain([numpy.float64(1.5), numpy.bool_(True), numpy.str_("a")]), [1.5, True, "a"])
    assert same(plain([numpy.array([1]), numpy.array([1, 2])]), [[1], [1, 2]])


def test_what_has_no_form_as_data_is_opaque():
    value = loads(dumps(plain({"a": [1, {"key": SecretStr("hidden")}]})))
    assert opaque_in(value) == Opaque("SecretStr", "**********")
    assert opaque_in({"a": [1, (2,)]}) is None


def test_a_value_that_cannot_be_kept_is_refused():
    loop = []
    loop.append(loop)
    for value, cause in [
        (loop, "contains itself"),
        (itertools.repeat("x" * 10**6), "larger than"),
        ({Colour.RED: 1, "red": 2}, "keys"),
    ]:
        with pytest.raises(ValueError, match=cause):
            plain(value)


@pytest.mark.parametrize(
    "text",
    [
        "12",
        '"a"',
        "[1] more",
        '{"a":1,"a":2}',
        "[0.12345678901234567890]",
        "[1e999]",
        "[NaN]",
        '["\\ud800"]',
    ],
)
def test_text_stays_text_unless_it_is_exactly_an_object_or_array(text):
    assert parse_json_text(text) is text


def test_json_text_becomes_its_value():
    assert parse_json_text('\n {"a": [1.10, 12345678901234567890]}') == {
        "a": [1.1, 12345678901234567890]
    }


def test_text_for_templates_and_people_has_no_python_notation():
    assert [as_text(Decimal("10.25")), as_text(date(2030, 1, 2))] == ["10.25", "2030-01-02"]
    assert compact({date(2030, 1, 2): (timedelta(days=1), {1})}) == '{"2030-01-02":["P1D",[1]]}'
    assert for_people((Decimal("1.50"), date(2030, 1, 2))) == "1.50, 2030-01-02"


def test_a_preview_reads_only_the_start_and_uses_nothing_up():
    rows = iter([1, 2])
    huge = [[["x" * 10**6] * 1000] * 1000] * 1000
    assert preview({"rows": Box(rows), "huge": huge}, 60).startswith('{"rows":{"inside":"<list_it')
    assert list(rows) == [1, 2]
    assert shorten_args({"a": [1], "b": huge}, 8) == {"a": [1], "b": '[[["xxx…'}
