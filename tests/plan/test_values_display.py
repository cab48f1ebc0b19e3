import json
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from planloom.plan.values import as_prompt_text, as_text, for_people, preview
from planloom.plan.values.display import media_in, shape, show, show_within
from tests.plan.test_values import VALUES, quickly

ORDERS = [
    {"id": n, "zip": f"0{n}", "state": "open", "buyer": {"name": f"b{n}", "vip": False}}
    for n in range(1, 4)
]
DATA = "iVBORw0KGgo" + "A" * 4001
IMAGE = {"type": "image", "base64": DATA, "mime_type": "image/png"}
URL = f"data:image/png;base64,{DATA}"


def test_like_records_are_one_table_with_shared_values_stated_once():
    assert show(ORDERS) == (
        '[3 dicts, all with state="open",buyer["vip"]=False, one per line: id,zip,buyer["name"]\n'
        '1,"01","b1"\n2,"02","b2"\n3,"03","b3"]'
    )


def test_a_column_that_equals_another_is_stated_once():
    rows = [{"id": f"message-{n}", "n": n, "key": f"message-{n}", "m": n} for n in (1, 2)]
    assert show(rows) == (
        "[2 dicts, all with key equal to id, one per line: id,n,m\n"
        '"message-1",1,1\n"message-2",2,2]'
    )


def test_records_under_ids_are_a_table_too():
    assert show({7: {"n": 1}, "8": {"n": 2}, "x": {"n": None}}) == (
        '{3 dicts by key, one per line: n\n7: 1\n"8": 2\n"x": None}'
    )


def test_values_that_code_would_treat_differently_look_different():
    cells = [
        1,
        "1",
        1.0,
        True,
        "True",
        None,
        "None",
        "",
        "absent",
        Decimal(1),
        b"1",
        [1],
        (1,),
        {1},
    ]
    cells += ["[1]", {1: 1}, {"1": 1}, date(2030, 1, 2), "2030-01-02", {"a": 1}, '{"a": 1}']
    assert len({show(each) for each in cells}) == len(cells)
    rows = [{"id": 1, "x": 1}, {"id": 2, "x": 1}]
    tables = [[*rows, {"id": 3}], *([*rows, {"id": 3, "x": each}] for each in cells)]
    assert len(set(map(show, tables))) == len(tables)


def test_text_is_shown_as_text_and_json_inside_text_is_unescaped():
    assert show('Say "hi"\nthen go') == 'Say "hi"\nthen go'
    assert show({"body": "one\ntwo"}) == '{body:"""one\ntwo"""}'
    assert show({"raw": json.dumps({"a": "b"})}) == '{raw:json.dumps({a:"b"})}'


@quickly
@given(st.text(alphabet="a\n\r\"'\\\x1b ,", max_size=8))
def test_text_in_a_value_cannot_pass_for_its_structure(text):
    assert eval(show([text])) == [text]


@quickly
@given(VALUES, st.integers(0, 300))
def test_a_shortened_value_fits_and_says_whether_it_is_whole(value, characters):
    text, whole = show_within(value, characters)
    assert len(text) <= characters
    assert whole == (len(show(value)) <= characters)
    assert not whole or text == show(value)


def test_shortening_keeps_the_first_and_last_rows_the_count_and_small_fields():
    rows = [{"id": n, "state": "late" if n == 5000 else "open"} for n in range(10_000)]
    text, whole = show_within({"rows": rows, "log": "a" * 9000 + "END", "next": "p2"}, 600)
    assert not whole and 400 < len(text) <= 600
    for part in (
        "10000 dicts",
        '\n0,"open"',
        '\n9999,"open"',
        "characters cut",
        "END",
        'next:"p2"',
    ):
        assert part in text
    assert "all with" not in text


def test_shortening_does_not_read_all_of_a_huge_value():
    huge = [[[{"text": "x" * 1000}] * 1000] * 1000] * 1000
    assert "more…" in show_within(huge, 2000)[0]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (
            [{"id": 1, "note": None}, {"id": 2, "note": "x", "tags": ["a"]}],
            "[{id:int,note:str|None,tags?:[str]}]",
        ),
        ({"U0123": {"n": 1}, "U0456": {"n": 2.5}}, "{<key>:{n:int|float}}"),
        ({"ann": {"n": 1}, "bob": {"n": 2}, "cat": {"n": 3}}, "{<key>:{n:int}}"),
        ({"ann@example.com": 1}, "{<key>:int}"),
        ({7: ("a", Decimal(1))}, "{<int key>:(str,Decimal)}"),
        (
            {"a": {"b": [{"c": {"d": [{"Full name": "x"}]}}]}},
            "{a:{b:[{c:{d:[{'Full name':str}]}}]}}",
        ),
        (
            {"raw": '{"n": 1}', "none": [], "empty": {}},
            "{raw:json.dumps({n:int}),none:[],empty:{}}",
        ),
    ],
)
def test_a_shape_covers_every_record_and_holds_no_data(value, expected):
    assert shape(value) == expected


@pytest.mark.parametrize(
    "block",
    [
        IMAGE,
        {"type": "image", "source_type": "base64", "data": DATA, "mime_type": "image/png"},
        {"type": "image_url", "image_url": {"url": URL}},
        {"type": "input_image", "image_url": URL},
        {"type": "image", "data": DATA, "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "a.png", "blob": DATA, "mimeType": "image/png"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}},
        URL,
    ],
    ids=range(8),
)
def test_an_image_is_found_and_never_spelled_out(block):
    value = {"pages": [block] * 3}
    assert media_in(value) == [IMAGE] * 3
    texts = [show(value), show_within(value, 900)[0], preview(value, 900), as_prompt_text(value)]
    for text in [*texts, for_people(value), show(block)]:
        assert "image/png" in text and DATA[:11] not in text
    assert DATA in as_text(value)


def test_a_file_keeps_its_name_and_a_record_about_a_file_is_no_block():
    file = {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}
    record = {"type": "image", "url": "https://example.com/a.png", "owner": "ann"}
    note = {"type": "document", "data": "Plain words.", "mime_type": "text/plain"}
    assert media_in([{"type": "file", "file": file}, record, note]) == [
        {"type": "file", "base64": "AAAA", "mime_type": "application/pdf", "filename": "a.pdf"}
    ]
