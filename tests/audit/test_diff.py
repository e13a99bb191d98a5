import json

import pytest

from tercet.audit import lock
from tercet.audit.changes import bump, moved
from tercet.audit.diff import diff
from tests.audit.helpers import TEXT, Scripted, offering, record, tercet, tool

STRING, INTEGER, NUMBER, NULL = ({"type": t} for t in ("string", "integer", "number", "null"))
CLOSED = {"additionalProperties": False}


def changes(old, new, field="inputSchema"):
    return diff(offering(tool(**{field: old})), offering(tool(**{field: new})))


def impacts(old, new, field="inputSchema"):
    """The impacts of changing one schema that sits some way down."""
    old, new = (record(rows={"type": "array", "items": record(x=each)}) for each in (old, new))
    return {change.impact for change in changes(old, new, field)}


def variant(kind, **properties):
    return record(["kind"], kind={"const": kind}, **properties)


LOOSE_THEN_TIGHT = [
    (NUMBER, INTEGER),
    ({}, STRING),
    ({"type": ["string", "null"]}, STRING),
    ({"anyOf": [STRING, INTEGER]}, STRING),
    (STRING, STRING | {"enum": ["a"]}),
    ({"enum": ["a", "b"]}, {"const": "a"}),
    ({"enum": [1, True]}, {"enum": [1]}),
    ({"type": "boolean"}, {"const": True}),
    (STRING, STRING | {"maxLength": 5}),
    (STRING | {"minLength": 1}, STRING | {"minLength": 2}),
    (STRING, STRING | {"pattern": "^a"}),
    (STRING, STRING | {"format": "date"}),
    (NUMBER | {"minimum": 0}, NUMBER | {"exclusiveMinimum": 0}),
    (INTEGER | {"maximum": 10}, INTEGER | {"maximum": 9}),
    (INTEGER | {"multipleOf": 2}, INTEGER | {"multipleOf": 4}),
    (INTEGER | {"minimum": 0}, {"enum": [1, 2]}),
    ({"type": "array"}, {"type": "array", "items": STRING}),
    ({"type": "array"}, {"type": "array", "uniqueItems": True}),
    ({"type": "array"}, {"type": "array", "minItems": 1}),
    ({"type": "array", "prefixItems": [NUMBER]}, {"type": "array", "prefixItems": [INTEGER]}),
    (record(a=STRING), record(["a"], a=STRING)),
    (record(a=STRING), record(a=STRING) | CLOSED),
    ({"additionalProperties": NUMBER}, {"additionalProperties": INTEGER}),
    ({"oneOf": [variant("a"), variant("b")]}, variant("a")),
    (
        {"oneOf": [variant("a", n=NUMBER), variant("b")]},
        {"anyOf": [variant("b"), variant("a", n=INTEGER)]},
    ),
    (NUMBER, {"allOf": [NUMBER, {"maximum": 3}]}),
    (INTEGER | {"minimum": 1, "maximum": 3}, {"enum": [1, 3]}),
    (True, False),
]


@pytest.mark.parametrize(("loose", "tight"), LOOSE_THEN_TIGHT)
def test_tightening_an_input_or_loosening_an_output_breaks_and_the_reverse_does_not(loose, tight):
    assert impacts(loose, tight) == impacts(tight, loose, "outputSchema") == {"breaking"}
    assert impacts(tight, loose) == impacts(loose, tight, "outputSchema") == {"compatible"}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"type": ["string", "null"]}, {"anyOf": [NULL, STRING]}),
        ({"oneOf": [STRING, NULL]}, {"anyOf": [NULL, STRING]}),
        ({"const": "a"}, STRING | {"enum": ["a"]}),
        ({"enum": ["a", "b"]}, {"oneOf": [{"const": "b"}, {"const": "a"}]}),
        ({"enum": [True, False]}, {"type": "boolean"}),
        (INTEGER | {"exclusiveMinimum": 0}, INTEGER | {"minimum": 1.0}),
        (STRING | {"minLength": 0}, {"allOf": [STRING]}),
        ({"type": ["integer", "number"]}, NUMBER),
        (True, {}),
        (INTEGER | {"minimum": 1, "exclusiveMaximum": 4}, {"enum": [1, 2, 3]}),
        ({"anyOf": [STRING, STRING]}, {"anyOf": [STRING, STRING | {"minLength": 0}]}),
        (record("ab", a=STRING, b=STRING), record("ba", b=STRING, a=STRING)),
        (record(a=STRING), record(a=STRING) | {"additionalProperties": True}),
        (record(a=STRING, b=NULL), {"allOf": [record(a=STRING), record(b=NULL)]}),
    ],
)
@pytest.mark.parametrize("field", ["inputSchema", "outputSchema"])
def test_another_spelling_of_the_same_schema_is_no_change(one, other, field):
    assert impacts(one, other, field) == impacts(other, one, field) == set()


def test_a_definition_may_be_inlined_renamed_or_moved_to_another_dialect():
    inline = record(a=record(b=TEXT))
    named = record(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": record(b=TEXT)}}
    older = record(a={"$ref": "#/definitions/a~1b"}) | {"definitions": {"a/b": record(b=TEXT)}}
    older["$schema"] = "http://json-schema.org/draft-07/schema#"
    assert changes(inline, named) == changes(named, older) == []
    tuples = {"items": [TEXT], "additionalItems": False}, {"prefixItems": [TEXT], "items": False}
    assert impacts(*tuples) == set()


@pytest.mark.parametrize(
    ("old", "new", "field", "impact"),
    [
        (record(a=TEXT), record(a=TEXT, b=TEXT), "inputSchema", "compatible"),
        (record(a=TEXT), record(["b"], a=TEXT, b=TEXT), "inputSchema", "breaking"),
        (record(a=TEXT, b=TEXT), record(a=TEXT), "inputSchema", "breaking"),
        ({"type": "object"}, record(b=TEXT), "inputSchema", "breaking"),
        (record(a=TEXT), record(["b"], a=TEXT, b=TEXT), "outputSchema", "compatible"),
        (record(a=TEXT) | CLOSED, record(a=TEXT, b=TEXT) | CLOSED, "outputSchema", "breaking"),
        (record(a=TEXT, b=TEXT), record(a=TEXT), "outputSchema", "breaking"),
        (TEXT, TEXT | {"description": "Other text."}, "inputSchema", "wording"),
        ({"not": TEXT}, {"not": TEXT | {"description": "No."}}, "inputSchema", "wording"),
        (INTEGER | {"default": 1}, INTEGER | {"default": 2}, "inputSchema", "possibly breaking"),
        ({"pattern": "^a"}, {"pattern": "^[ab]"}, "inputSchema", "possibly breaking"),
        (STRING, STRING | {"nullable": True}, "inputSchema", "compatible"),
        (STRING, STRING | {"nullable": True}, "outputSchema", "possibly breaking"),
        (STRING | {"nullable": True}, STRING, "inputSchema", "possibly breaking"),
        ({"not": STRING}, {"not": INTEGER}, "inputSchema", "possibly breaking"),
        ({"$ref": "other.json"}, {"$ref": "third.json"}, "outputSchema", "possibly breaking"),
        ({"oneOf": [NUMBER]}, {"oneOf": [NUMBER, INTEGER]}, "inputSchema", "possibly breaking"),
    ],
)
def test_properties_wording_and_what_cannot_be_decided(old, new, field, impact):
    assert impacts(old, new, field) - {"compatible"} == {impact} - {"compatible"}
    assert impact in impacts(old, new, field)


THEN = {"if": record(["a"]), "then": record(b=STRING)}
SEALED = {"unevaluatedProperties": False}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"default": None}, {"default": 5}),
        ({"default": 5}, {"default": None}),
        ({"default": 5}, {}),
        (SEALED | {"additionalProperties": True}, SEALED),
        (
            {"unevaluatedItems": False, "if": {"prefixItems": [True]}},
            {"unevaluatedItems": False},
        ),
        (NUMBER | {"minimum": 5}, NUMBER | {"minimum": 5, "exclusiveMinimum": True}),
        ({"type": "str"}, {"type": "int"}),
        (record(a=STRING) | THEN, record(a=STRING, b=INTEGER) | THEN),
        ({"prefixItems": [STRING]}, {"items": [STRING]}),
        (STRING | {"pattern": "(?=a)", "enum": ["a"]}, STRING | {"pattern": "(?=a)", "enum": []}),
    ],
)
def test_an_input_change_that_only_looks_harmless_is_possibly_breaking(old, new):
    assert impacts(old, new) - {"compatible"} == {"possibly breaking"}


def test_a_limit_beside_a_reference_counts_in_an_older_draft_too():
    older = {"$schema": "http://json-schema.org/draft-07/schema#", "definitions": {"a": STRING}}
    loose, tight = (
        record(a={"$ref": "#/definitions/a"} | limit) | older for limit in ({}, {"maxLength": 1})
    )
    assert bump(changes(loose, tight)) == bump(changes(tight, loose, "outputSchema")) == "major"
    assert bump(changes(tight, loose)) == "minor"


@pytest.mark.parametrize("new", [record(a=TEXT, **{"$top": TEXT}), {"properties": {"a": TEXT}}])
def test_a_change_that_makes_hosts_drop_the_tool_breaks(new):
    [change] = (each for each in changes(record(a=TEXT), new) if each.impact == "breaking")
    assert change.message.startswith("Hosts drop a tool")


@pytest.mark.parametrize("rival", [tool("a.b"), tool("a_b", inputSchema=record(["z"]))])
def test_a_new_tool_that_hosts_take_for_an_old_one_is_possibly_breaking(rival):
    both = offering(tool("a_b"), rival)
    assert bump(diff(offering(tool("a_b")), both)) == "major"
    assert diff(both, both) == []


def test_template_variables_that_change_places_break():
    old, new = (offering(templates=[{"uriTemplate": t}]) for t in ("x://{a}/{b}", "x://{b}/{a}"))
    assert [change.impact for change in diff(old, new)] == ["breaking"]


def test_a_long_text_behind_many_references_is_not_read_again_for_each():
    uses = record(**{f"p{n}": {"$ref": "#/$defs/a"} for n in range(5_000)})
    old, new = (uses | {"$defs": {"a": {"title": "x" * 500_000, "const": n}}} for n in (1, 2))
    assert [change.impact for change in changes(old, new)] == ["possibly breaking"]


def test_a_first_optional_parameter_is_compatible():
    assert [c.impact for c in changes({"type": "object"}, record(a=TEXT))] == ["compatible"]


def test_a_property_that_is_called_description_is_not_mistaken_for_wording():
    assert impacts(record(description=STRING), record(description=INTEGER)) == {"breaking"}


def tree(value):
    node = record(value=value, children={"type": "array", "items": {"$ref": "#/$defs/Node"}})
    return record(root={"$ref": "#/$defs/Node"}) | {"$defs": {"Node": node}}


def test_a_change_in_a_recursive_schema_is_found_and_given_its_path():
    found = changes(tree(NUMBER), tree(INTEGER))
    assert {change.impact for change in found} == {"breaking"}
    assert (found[-1].path, found[-1].message) == (
        "input.root.value",
        "type changed from number to integer",
    )


def test_a_change_behind_a_reference_in_an_unmodelled_keyword_is_noticed():
    old, new = (
        record(a={"not": {"$ref": "#/$defs/A"}}) | {"$defs": {"A": each}} for each in (NULL, STRING)
    )
    assert {change.impact for change in changes(old, new)} == {"possibly breaking"}


def doubling(leaf, combine):
    """Sixty short definitions that spell out to 2**60 leaves."""
    levels = {f"d{n}": combine({"$ref": f"#/$defs/d{n + 1}"}) for n in range(60)}
    return record(a={"$ref": "#/$defs/d0"}) | {"$defs": levels | {"d60": leaf}}


@pytest.mark.parametrize(
    ("combine", "impact"),
    [
        (lambda ref: record(left=ref, right=dict(ref)), "breaking"),
        (lambda ref: {"anyOf": [ref, dict(ref)]}, "possibly breaking"),
        (lambda ref: {"allOf": [ref, dict(ref)]}, "possibly breaking"),
        (lambda ref: {"$ref": "#/$defs/d0"}, "possibly breaking"),
    ],
)
def test_an_exploding_or_cyclic_schema_gets_a_bounded_answer(combine, impact):
    found = changes(doubling(NUMBER, combine), doubling(INTEGER, combine))
    assert {change.impact for change in found} == {impact}
    assert len(found) < 1000


@pytest.mark.parametrize(
    ("hint", "safer"),
    [
        ("readOnlyHint", True),
        ("destructiveHint", False),
        ("idempotentHint", True),
        ("openWorldHint", False),
    ],
)
def test_a_hint_turned_less_safe_breaks_and_its_default_may_be_spelt_out(hint, safer):
    safe, unsafe = (offering(tool(annotations={hint: value})) for value in (safer, not safer))
    unstated = offering(tool())
    assert [c.impact for c in diff(safe, unsafe) + diff(safe, unstated)] == ["breaking"] * 2
    assert [c.impact for c in diff(unsafe, safe)] == ["compatible"]
    assert diff(unstated, unsafe) == []


@pytest.mark.parametrize(
    ("old", "new", "impact"),
    [
        ({"_meta": {"anthropic/requiresUserInteraction": True}}, {}, "breaking"),
        ({"_meta": {"tercet/confirm": True}}, {}, "breaking"),
        ({}, {"_meta": {"team": "billing"}}, "compatible"),
        ({"outputSchema": record()}, {}, "breaking"),
        ({}, {"outputSchema": record()}, "compatible"),
        ({}, {"execution": {"taskSupport": "required"}}, "breaking"),
        ({}, {"annotations": {"title": "Convert"}}, "wording"),
        ({}, {"unheardOf": 1}, "possibly breaking"),
    ],
)
def test_the_other_fields_of_a_tool(old, new, impact):
    assert [c.impact for c in diff(offering(tool(**old)), offering(tool(**new)))] == [impact]


def test_prompts_resources_templates_and_instructions_are_compared_too():
    old = offering(
        instructions="Be brief.",
        prompts=[{"name": "p", "arguments": [{"name": "a"}, {"name": "b", "required": True}]}],
        resources=[{"uri": "x://a", "mimeType": "text/plain"}, {"uri": "x://b"}],
        templates=[{"uriTemplate": "x://t/{id}{?a,b}"}, {"uriTemplate": "x://u/{id}"}],
    )
    new = offering(
        instructions="Be thorough.",
        prompts=[{"name": "p", "arguments": [{"name": "a", "required": True}, {"name": "c"}]}],
        resources=[{"uri": "x://a", "mimeType": "text/html"}, {"uri": "x://c"}],
        templates=[{"uriTemplate": "x://t/{key}{?b,c}"}, {"uriTemplate": "x://v/{id}"}],
    )
    assert [(c.impact, c.name, c.path) for c in diff(old, new)] == [
        ("wording", "shop", "instructions"),
        ("breaking", "x://a", "mimeType"),
        ("breaking", "x://b", ""),
        ("compatible", "x://c", ""),
        ("breaking", "x://t/{key}{?b,c}", "query.a"),
        ("compatible", "x://t/{key}{?b,c}", "query.c"),
        ("wording", "x://t/{key}{?b,c}", "uriTemplate"),
        ("breaking", "x://u/{id}", ""),
        ("compatible", "x://v/{id}", ""),
        ("breaking", "p", "arguments.a"),
        ("breaking", "p", "arguments.b"),
        ("compatible", "p", "arguments.c"),
    ]


def test_only_the_words_that_moved_are_shown():
    filler = "so on " * 20
    assert moved(f"{filler}and send a reply", f"{filler}and send no reply today") == (
        "... so on so on and send [-a-]{+no+} reply {+today+}"
    )


@pytest.mark.parametrize(
    ("tools", "part", "status"),
    [
        ([tool()], "none", 0),
        ([tool(description="Change money.")], "patch", 0),
        ([tool(), tool("more")], "minor", 0),
        ([tool(unheardOf=1)], "major", 1),
        ([], "major", 1),
    ],
)
def test_the_command_suggests_a_bump_and_fails_on_a_break(tmp_path, tools, part, status):
    lock.write(tmp_path / "old.json", offering(tool()))
    lock.write(tmp_path / "new.json", offering(*tools))
    result = tercet("diff", tmp_path / "old.json", tmp_path / "new.json", "--json")
    assert (json.loads(result.stdout)["bump"], result.exit_code) == (part, status)
    assert bump(diff(offering(tool()), offering(*tools))) == part


def test_a_lock_can_be_compared_with_a_command_whose_text_stays_text(tmp_path):
    lock.write(tmp_path / "old.json", offering(tool()))
    server = Scripted(tmp_path, tools=[tool("new\x1b[2J\nname")])
    result = tercet("diff", tmp_path / "old.json", "--", *server.command)
    assert result.exit_code == 1
    assert "tool convert: removed" in result.stdout
    assert r"tool new\x1b[2J\nname: added" in result.stdout


def test_a_missing_target_is_status_2(tmp_path):
    result = tercet("diff", tmp_path / "a.json", tmp_path / "b.json", "--json")
    assert result.exit_code == 2
    assert "no file" in json.loads(result.stdout)["error"]["message"]
