import json
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.client.unruly import HOSTILE
from tests.commands.running import KITCHEN, tercet, unruly
from tests.support import ROOT, TERCET, free_port, node_module, program, serving

GUARDED = """
from tercet import APIKeys, Caller, Context, MCPServer

mcp = MCPServer("guarded", auth=APIKeys({"k" * 40: Caller("ann")}))

@mcp.tool
def whoami(ctx: Context) -> str:
    return ctx.caller.subject
"""


def test_every_form_of_target_reaches_the_server(tmp_path):
    folder = tmp_path / "my servers"
    folder.mkdir()
    source = shutil.copy(KITCHEN, folder / "kitchen.py")
    command = [*TERCET, "run", str(source)]
    with serving(KITCHEN) as server:
        for target in (source, f"{source}:mcp", "kitchen:mcp", server.url, shlex.join(command)):
            assert tercet("call", target, "add", "a=2", cwd=folder).stdout == '{\n  "total": 3\n}\n'
    called = tercet("call", "add", "a=2", "--json", "--era", "legacy", "--", *command)
    assert json.loads(called.stdout)["structuredContent"] == {"total": 3}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["inspect", "absent.py"], 'no file "absent.py"'),
        (["inspect", "localhost:8000/mcp"], "Start it with http://"),
        (["inspect", "--", "no-such-program-here"], "Cannot start"),
        (["inspect", "--", "notes.py"], 'tercet run "notes.py"'),
        (["inspect", "--", "127.0.0.1:8000/mcp"], "starts with http://"),
        (["inspect", "--"], "command after --"),
        (["inspect", KITCHEN, "absent"], 'nothing named "absent"'),
        (["inspect", "--timeout", "0.3", *unruly("mute")], "did not answer"),
        (["inspect", *unruly("pages-in-a-circle")], "does not end"),
        (["call", sys.executable, "add"], "needs a running server"),
        (["call", KITCHEN, "absent"], "JSON-RPC error -32602"),
        (["call", KITCHEN, "add", "2"], "Write key=value"),
        (["call", KITCHEN, "add", "a=1", "a=2"], "given twice"),
        (["call", KITCHEN, "add", "{a: 1}"], "not a valid JSON object"),
        (["call", KITCHEN, "add", "a:=NaN"], "not valid JSON"),
        (["call", KITCHEN, "add", "@absent.json"], 'Cannot read "absent.json"'),
        (["call", "crash", *unruly()], "exited with status 3"),
        (["read", KITCHEN, "kitchen://absent"], "JSON-RPC error"),
        (["prompt", KITCHEN, "recipe"], "dish"),
    ],
)
def test_what_cannot_run_exits_with_2_and_names_the_cause(words, cause):
    done = tercet(*words, status=2)
    assert cause in done.stderr and done.stdout == ""


@pytest.mark.parametrize("name", ["check", "inspect"])
def test_a_server_that_crashes_as_it_starts_has_its_log_shown_once(name):
    crash = "import os, sys; print('starting as', os.getpid(), file=sys.stderr); sys.exit('no key')"
    log = tercet(name, "--", sys.executable, "-c", crash, status=2).stderr
    assert (log.count("starting as"), log.count("no key")) == (1, 1)


def test_what_a_server_logs_only_on_its_second_try_is_shown():
    crash = "import json, sys; sys.exit('starting\\nno ' + json.loads(input())['method'])"
    log = tercet("check", "--", sys.executable, "-c", crash, status=2).stderr
    assert log.splitlines()[:3] == ["starting", "no server/discover", "no initialize"]


def test_a_number_is_sent_as_it_was_typed(tmp_path):
    (tmp_path / "a=b.json").write_text('{"amount": 12345678901234567.80, "note": null}')
    (tmp_path / "bank.py").write_text(
        "import decimal, tercet\nmcp = tercet.MCPServer('bank')\n"
        "@mcp.tool\ndef pay(amount: decimal.Decimal, note=None) -> str: return str(amount)\n"
    )
    paid = tercet("call", "bank.py", "pay", "@a=b.json", cwd=tmp_path)
    assert paid.stdout == "12345678901234567.80\n"


def test_a_tool_error_exits_with_1():
    assert "Tool error: The pan is on fire." in tercet("call", KITCHEN, "burn", status=1).stderr
    assert json.loads(tercet("call", KITCHEN, "burn", "--json", status=1).stdout)["isError"]


def test_a_failure_is_json_too():
    unknown = json.loads(tercet("call", KITCHEN, "absent", "--json", status=2).stdout)
    assert unknown["error"]["code"] == -32602
    closed = tercet("inspect", f"http://127.0.0.1:{free_port()}/mcp", "--json", status=2)
    assert "refused" in json.loads(closed.stdout)["error"]["message"]


@pytest.mark.parametrize(
    ("words", "received"),
    [
        (["code=007", "sizes=[1, 2]", "flag=true", "either=5"], ("007", [1, 2], True, "5")),
        (["code=a=b", "sizes:=[]", "either:=5"], ("a=b", [], False, 5)),
        (['{"code": "x", "sizes": [3]}', "code=null"], ("null", [3], False, 0)),
        (["@-", "code="], ("", [4], False, 0)),
    ],
)
def test_arguments_get_the_types_that_the_schema_gives_them(words, received):
    done = tercet("call", KITCHEN, "kinds", *words, typed='\ufeff{"sizes":\r\n[4]}')
    assert done.stdout == f"{received!r}\n"


@pytest.mark.parametrize("era", ["modern", "legacy"])
@pytest.mark.parametrize("typed", ["y\n", "n\n", "\n", "maybe\n", ""])
def test_only_a_typed_yes_confirms(typed, era):
    agreed = typed == "y\n"
    words = ["call", KITCHEN, "discard", "dish=soup", "--era", era]
    done = tercet(*words, typed=typed, status=0 if agreed else 1)
    assert "Throw away the soup?" in done.stderr
    assert ("discarded soup" in done.stdout) == agreed


@pytest.mark.parametrize(
    ("typed", "outcome"),
    [
        ("pie\n2\nn\n\n", "Order(dish='pie', portions=2, spicy=False, note='none')"),
        ("pie\n2\n\n\n", "cancel"),  # a default of yes is not taken from a bare Enter
        ("cake\npie\n2\ny\n\n", "cancel"),
        ("pie\n2.5\ny\n\n", "cancel"),
    ],
)
def test_a_form_is_filled_in_field_by_field(typed, outcome):
    assert tercet("call", KITCHEN, "take_order", typed=typed).stdout == f"{outcome}\n"


def test_progress_and_tasks_are_reported_on_stderr():
    simmered = tercet("call", KITCHEN, "simmer")
    assert simmered.stdout == "simmered\n" and "[1/3] stir 1" in simmered.stderr
    baked = tercet("call", KITCHEN, "bake", typed="y\n")
    assert baked.stdout == "iced\n" and "[task " in baked.stderr


def test_media_is_described_and_not_dumped():
    assert tercet("call", KITCHEN, "photo").stdout == "[image: image/png, 5 bytes]\n"
    assert tercet("read", KITCHEN, "kitchen://logo").stdout == "[binary: image/png, 4 bytes]\n"


def test_a_resource_is_shown_or_saved_exactly(tmp_path):
    assert tercet("read", KITCHEN, "kitchen://menu").stdout == "soup\ncrème brûlée\n"
    narrow = tercet("read", KITCHEN, "kitchen://menu", env={"PYTHONIOENCODING": "ascii"})
    assert r"cr\xe8me" in narrow.stdout
    for name, saved in {"menu": "soup\r\ncrème brûlée\n".encode(), "logo": b"\x89P\xff\0"}.items():
        tercet("read", KITCHEN, f"kitchen://{name}", "-o", tmp_path / name)
        assert (tmp_path / name).read_bytes() == saved
    [table] = json.loads(tercet("read", KITCHEN, "kitchen://tables/7", "--json").stdout)["contents"]
    assert json.loads(table["text"]) == {"total": 7}


def test_a_prompt_is_shown_message_by_message():
    done = tercet("prompt", KITCHEN, "recipe", "dish=pie", "portions:=4")
    assert done.stdout == "user\n  How do I make pie\n  for 4?\n"


def test_inspect_shows_a_server_and_its_lock_alike_with_estimated_costs(tmp_path):
    tercet("lock", KITCHEN, "-o", tmp_path / "kitchen.lock")
    live, locked = tercet("inspect", KITCHEN), tercet("inspect", tmp_path / "kitchen.lock")
    report = json.loads(tercet("inspect", KITCHEN, "--json").stdout)
    assert report["protocolVersion"] == "2026-07-28" and len(report["templates"]) == 1
    for shown in (live.stdout, locked.stdout):
        assert "a: integer, b?: integer = 1" in shown and "kitchen://tables/{number}" in shown
        assert f"about {report['estimatedTokens']['total']:,} tokens (an estimate)" in shown
    assert "The first number." in tercet("inspect", KITCHEN, "add").stdout


def test_a_token_is_sent_and_never_shown(tmp_path):
    (tmp_path / "guarded.py").write_text(GUARDED)
    port = free_port()
    public = ["--public-url", f"http://127.0.0.1:{port}/mcp"]
    with serving(tmp_path / "guarded.py", *public, port=port) as server:
        words = ["call", server.url, "whoami", "--token"]
        assert tercet(*words, "env:KEY", env={"KEY": "k" * 40}).stdout == "ann\n"
        refused = tercet(*words, "wrong-secret", status=2).stderr
    assert "401" in refused and "wrong-secret" not in refused


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["inspect"], 0),
        (["inspect", "--full"], 0),
        (["inspect", "--json"], 0),
        (["call", "hostile"], 0),
        (["call", "hostile", "--json"], 0),
        (["call", "hostile-error"], 2),
        (["call", "hostile-question"], 0),
    ],
)
def test_a_servers_text_is_shown_and_not_obeyed(words, status):
    done = tercet(*words, *unruly("hostile"), status=status)
    shown = done.stdout + done.stderr
    assert not {character for character in HOSTILE if not character.isprintable()} & set(shown)
    assert "[bold red]loud[/] :fire:" in shown and (r"\x1b[2J" in shown or r"\u001b[2J" in shown)


def test_the_commands_work_on_the_reference_server():
    script = node_module("@modelcontextprotocol/server-everything/dist/index.js")
    server = ["--", program("node"), script, "stdio"]
    assert "a: number, b: number" in tercet("inspect", *server).stdout
    assert "is 3.5" in tercet("call", "get-sum", "a=1", "b=2.5", *server).stdout
    assert "Resource 1" in tercet("read", "demo://resource/dynamic/text/1", *server).stdout
    assert "Oslo" in tercet("prompt", "args-prompt", "city=Oslo", *server).stdout


def test_a_lock_may_come_through_a_pipe():
    lock = (ROOT / "examples" / "weather" / "tercet.lock.json").read_text(encoding="utf-8")
    done = subprocess.run(
        [*TERCET, "inspect", "/dev/stdin"], input=lock, capture_output=True, text=True
    )
    assert done.returncode == 0 and "get_alerts" in done.stdout
