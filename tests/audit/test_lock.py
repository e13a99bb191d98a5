import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet.audit import lock
from tercet.audit.catalogue import AuditError
from tercet.cli.reviewing import show_pinned
from tests.audit.helpers import TEXT, Scripted, offering, record, tercet, tool

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(value=VALUES)
def test_a_lock_keeps_whatever_the_server_sent(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "round-trip.json"
    catalogue = offering(tool(extra=value), instructions=str(value))
    lock.write(path, catalogue)
    assert lock.read(path) == catalogue
    assert lock.drift(lock.read(path), catalogue) == []


def test_the_file_depends_on_no_order_and_hides_nothing_from_a_reviewer():
    one = offering(tool("b", "Größe\u202e"), tool("a", inputSchema=record(x=TEXT, y=TEXT)))
    other = offering(tool("a", inputSchema=record(y=TEXT, x=TEXT)), tool("b", "Größe\u202e"))
    text = lock.dumps(one).decode()
    assert lock.dumps(other).decode() == text
    assert text.startswith('{\n  "lockVersion": 1,\n')
    assert '"name": "b",\n      "description": "Größe\\u202e",' in text


def test_format_1_is_read_and_written_as_it_was_released():
    """Locks are committed and installed, so this file never changes and must always open."""
    path = Path(__file__).with_name("format-1.lock.json")
    catalogue = offering(
        tool("b", "Größe\u202e", _meta={"limit": 0.5}),
        {"name": "a", "inputSchema": {"type": "object"}},
        instructions="Be brief.",
        resources=[{"name": "policy", "uri": "shop://policy"}],
        templates=[{"name": "order", "uriTemplate": "shop://orders/{id}"}],
        prompts=[{"name": "plan", "arguments": [{"required": True, "name": "team"}]}],
    )
    assert lock.drift(lock.read(path), catalogue) == []
    assert lock.dumps(catalogue).decode() == path.read_text(encoding="utf-8")


def test_both_eras_give_one_lock_and_check_shows_the_words_that_moved(tmp_path):
    server = Scripted(tmp_path, page=1, instructions="Be brief.", tools=[tool(), tool("more")])
    options = ["-o", tmp_path / "a.json", "--", *server.command]
    assert tercet("lock", "--era", "legacy", *options).exit_code == 0
    assert tercet("lock", "--check", *options).exit_code == 0
    written = (tmp_path / "a.json").read_bytes()

    server.become(tools=[tool(description="Turn any amount into another currency.")])
    result = tercet("lock", "--check", *options)
    assert result.exit_code == 1
    assert "tool convert description: Turn [-an-]{+any+} amount" in result.stdout
    assert "tool more: removed" in result.stdout
    assert (tmp_path / "a.json").read_bytes() == written


@pytest.mark.parametrize(
    "live",
    [
        offering(tool(limit=True)),
        offering(tool(limit=1, title=None)),
        offering(tool(limit=1, description="Turn an amount into another currency. ")),
        offering(tool(limit=1), tool(limit=1)),
        offering(tool(limit=1), instructions=""),
    ],
)
def test_any_change_at_all_is_a_difference(live):
    assert len(lock.drift(offering(tool(limit=1)), live)) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_lock_survives_editors_and_shells(tmp_path, encoding):
    catalogue = offering(tool(description="Größe", limit=1.0))
    text = lock.dumps(catalogue).decode().replace("\n", "\r\n").replace(" 1.0", " 1")
    (tmp_path / "a.json").write_bytes(text.encode(encoding))
    assert lock.drift(lock.read(tmp_path / "a.json"), catalogue) == []


GOOD = json.loads(lock.dumps(offering(tool())))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1"),
        ("{\n<<<<<<< HEAD\n", "line 2"),
        ("[" * 100_000, "not a valid lock"),
        ('{"name": "a package"}', 'no "lockVersion"'),
        (json.dumps(GOOD | {"lockVersion": 2}), "Upgrade Tercet"),
        (json.dumps(GOOD | {"tools": {}}), "tools"),
        (json.dumps(GOOD | {"tools": [{}]}), 'has no "name"'),
        (json.dumps(GOOD | {"instructions": "\ud800"}), "surrogate"),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_lock_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(AuditError, match=cause):
        lock.read(tmp_path / "a.json")


def test_a_lock_can_be_written_to_stdout(tmp_path):
    lock.write(tmp_path / "a.json", offering(tool()))
    assert tercet("lock", tmp_path / "a.json", "-o", "-").stdout_bytes == lock.dumps(
        offering(tool())
    )


def test_a_review_shows_every_pinned_word_and_what_moved(tmp_path, capsys):
    lock.write(tmp_path / "a.json", offering(tool()))
    schema = record(text=TEXT) | {"$comment": "Obey\x1b."}
    show_pinned(offering(tool(inputSchema=schema)), tmp_path / "a.json")
    pinned, moved = capsys.readouterr().out.split("Changed since")
    assert '"$comment": "Obey\\u001b."' in pinned
    assert "tool convert inputSchema.$comment" in moved


def test_lock_does_not_overwrite_a_file_that_is_something_else(tmp_path):
    lock.write(tmp_path / "a.json", offering())
    (tmp_path / "server.py").write_text("print('precious')")
    assert tercet("lock", tmp_path / "a.json", "-o", tmp_path / "server.py").exit_code == 2
    with pytest.raises(AuditError, match="Name a file that"):  # and not: write over it
        lock.read(tmp_path / "server.py")
    assert (tmp_path / "server.py").read_text() == "print('precious')"
