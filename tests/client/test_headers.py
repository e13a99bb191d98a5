import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet.protocol.headers import agrees, decode_value, encode_value, mirrored, value_at


def marked(name="Region", type="string"):
    return {"type": type, "x-mcp-header": name}


def record(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("value", "header"),
    [
        ("us-west1", "us-west1"),
        ("", ""),
        (-7, "-7"),
        (False, "false"),
        ("Hello, 世界", "=?base64?SGVsbG8sIOS4lueVjA==?="),
        (" padded ", "=?base64?IHBhZGRlZCA=?="),
        ("line1\nline2", "=?base64?bGluZTEKbGluZTI=?="),
        ("=?base64?literal?=", "=?base64?PT9iYXNlNjQ/bGl0ZXJhbD89?="),
    ],
)
def test_values_are_encoded_as_the_specification_shows(value, header):
    assert encode_value(value) == header


@given(st.text() | st.text().map("=?base64?{}?=".format) | st.integers() | st.booleans())
def test_any_value_makes_a_safe_header_that_agrees_with_it(value):
    header = encode_value(value)
    assert header.isascii() and header.isprintable() and header == header.strip()
    assert agrees(header.encode(), value)


@pytest.mark.parametrize(
    "raw", [b"\xff", b"a\x00b", b"=?base64?SGVsbG8?=", b"=?base64?SG!V?=", b"=?base64?/w==?="]
)
def test_a_malformed_header_is_refused(raw):
    with pytest.raises(ValueError):
        decode_value(raw)
    assert not agrees(raw, raw.decode("latin-1"))


@pytest.mark.parametrize(
    ("raw", "value", "expected"),
    [
        (b"42.0", 42, True),
        (b"42", 42.0, True),
        (b"42.5", 42, False),
        (b"4_2", 42, False),
        (b"9007199254740993", 9007199254740992, False),
        (b"1", True, False),
        (b"true", 1, False),
        (b"42.0", "42", False),
        (b"[]", [], False),
        (b"=?base64?YQ==?=", "=?base64?YQ==?=", False),
    ],
)
def test_only_numbers_compare_as_numbers(raw, value, expected):
    assert agrees(raw, value) is expected


def test_nested_properties_are_mirrored_and_data_is_not_mistaken_for_a_schema():
    decoys = {"x-mcp-header": {"type": "object", "default": marked("No"), "enum": [marked("No")]}}
    schema = record(place=record(region=marked()), default=marked("Other", "integer"), **decoys)
    assert mirrored(schema) == {"Region": ("place", "region"), "Other": ("default",)}
    assert value_at({"place": {"region": "eu"}}, ("place", "region")) == "eu"
    assert value_at({"place": "eu"}, ("place", "region")) is None


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (record(a=marked("")), "not a header name"),
        (record(a=marked("Two words")), "not a header name"),
        (record(a=marked("Region\n")), "not a header name"),
        (record(a=marked(7)), "not a header name"),
        (record(a=marked(type="number")), "a string, an integer or a boolean"),
        (record(a=marked("Region"), b=marked("REGION")), "used twice"),
        (marked(), "not on the root"),
        (record(a={"type": "array", "items": record(b=marked())}), "inside an array"),
        (record(a={"anyOf": [marked(), {"type": "null"}]}), "a union"),
        ({"$defs": {"default": record(a=marked())}}, "ref"),
    ],
)
def test_a_broken_rule_is_named(schema, words):
    with pytest.raises(ValueError, match=words):
        mirrored(schema)
