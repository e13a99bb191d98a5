"""What `tercet migrate` prints, reports and leaves alone."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.migration.moving import migrate, move, moved, write
from tests.support import TERCET

BEFORE = """\
# Café
from fastmcp import (
    Context,
    FastMCP,
)

mcp = FastMCP(
    "shop",  # its name
    "Sells parts.",
    # for now
    debug=True,
)


@mcp.custom_route(
    "/health",
    methods=["GET"],  # only
)
async def health(request, ctx: Context):
    if request:
        async with mcp.session_manager.run():  # started
            return '''up
    still'''
"""
AFTER = """\
# Café
from tercet import Context, MCPServer

mcp = MCPServer(
    "shop",  # its name
    instructions="Sells parts.",
    # for now
)


@mcp.route(
    "/health",
    methods=["GET"],  # only
    public=True,
)
async def health(request, ctx: Context):
    if request:
        # started
        return '''up
    still'''
"""
SAVED = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed line ends": lambda text: text.replace("request:\n", "request:\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "latin-1": lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "form feed": lambda text: text.replace("\n\n\n", "\n\n\f\n").encode(),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_file_keeps_its_comments_and_bytes_apart_from_the_edits(tmp_path, saved):
    write(tmp_path, server=saved(BEFORE))
    assert move(tmp_path / "server.py")["problems"] == []
    assert (tmp_path / "server.py").read_bytes() == saved(AFTER)


def test_without_write_it_prints_a_diff_and_notices_and_changes_nothing(tmp_path):
    write(tmp_path, server=BEFORE)
    done = migrate(tmp_path)
    assert done.exit_code == 0 and (tmp_path / "server.py").read_text("utf-8") == BEFORE
    assert "-mcp = FastMCP(\n" in done.stdout and "+mcp = MCPServer(\n" in done.stdout
    assert "hidden from callers" in done.stdout and "1 file would change" in done.stdout


def test_a_file_that_does_not_parse_is_named_and_left_alone(tmp_path):
    broken = b"from fastmcp import FastMCP\n\ndef f(:\n"
    write(tmp_path, broken=broken, binary=b"x = '\xff'\n", server=BEFORE)
    report = move(tmp_path)
    assert [(each["file"], each["line"]) for each in report["problems"]] == [
        (str(tmp_path / "binary.py"), 1),
        (str(tmp_path / "broken.py"), 3),
    ]
    assert (tmp_path / "broken.py").read_bytes() == broken
    assert report["changed"] == [str(tmp_path / "server.py")]


def test_environments_and_other_peoples_code_are_left_alone(tmp_path):
    write(
        tmp_path,
        env__lib=BEFORE,
        other="class FastMCP:\n    def custom_route(self): ...\nFastMCP().custom_route()\n",
        client="""
            from mcp import Client
            from mcp.types import TextContent
            print(isinstance(Client("http://127.0.0.1/mcp"), TextContent))
        """,
    )
    (tmp_path / "env" / "pyvenv.cfg").touch()
    assert move(tmp_path) == {"changed": [], "problems": [], "notices": []}


def test_a_low_level_server_is_reported_and_keeps_its_types(tmp_path):
    write(
        tmp_path,
        server="from mcp.server import Server\napp = Server('a')\n",
        tools="from mcp.types import TextContent\nHI = TextContent(type='text', text='hi')\n",
    )
    report = move(tmp_path)
    assert report["changed"] == [] and [each["line"] for each in report["problems"]] == [2]


def test_one_file_of_a_package_is_moved_by_what_the_others_say(tmp_path):
    core = "from fastmcp import FastMCP\nmcp = FastMCP('a')\n"
    write(
        tmp_path, shop__init="", shop__core=core, shop__web="from .core import mcp\nmcp.http_app()"
    )
    assert move(tmp_path / "shop" / "web.py")["changed"] == [str(tmp_path / "shop" / "web.py")]
    assert (tmp_path / "shop" / "core.py").read_text() == core


@pytest.mark.parametrize(
    "source",
    [
        "from fastmcp import FastMCP\nclass MCPServer: ...\nmade = FastMCP('a')",
        "import os, mcp.server.fastmcp\nmcp = mcp.server.fastmcp.FastMCP(os.name)\nmade = mcp",
        "def make():\n    from fastmcp import FastMCP as F; return F('a')\nmade = make()",
        "try:\n    from mcp.server.fastmcp import FastMCP\nexcept ImportError:\n"
        "    from mcp.server import MCPServer as FastMCP\nmade = FastMCP('a')",
        "import typing\nfrom fastmcp import FastMCP\ndef f(a: 'FastMCP | None'): ...\n"
        "made = typing.get_args(typing.get_type_hints(f)['a'])[0]('a')",
    ],
)
def test_every_way_to_import_the_server_gives_tercets(tmp_path, source):
    names = {}
    exec(moved(tmp_path, source), names)
    assert type(names["made"]).__module__ == "tercet.app"


HEAD = "from fastmcp import Context, FastMCP\nmcp = FastMCP('a')\n"
TOOL = f"{HEAD}@mcp.tool\nasync def f(ctx: Context):\n    "


@pytest.mark.parametrize(
    ("source", "line", "fix"),
    [
        (f"{HEAD}class Safe(FastMCP):\n    async def list_tools(self): ...", 4, "@mcp.visible"),
        (f"{HEAD}def guard(s):\n    getattr(s, '_tool_manager', None)\nguard(mcp)", 4, "visible"),
        (f"{HEAD}mcp.call_tool = print", 3, "middleware="),
        (f"{HEAD}mcp.add_middleware(object())", 3, "call_next"),
        (f"{HEAD}mcp.run('http', middleware=[object()])", 3, "Starlette"),
        (f"{HEAD}kw = {{}}\nkw['event_store'] = 1\nmcp.run(**kw)", 4, "task=True"),
        (f"{HEAD}mcp.run('sse')", 3, "streamable-http"),
        (f"{HEAD}mcp.run('http', host='0.0.0.0')", 3, "NoAuth"),
        (f"{HEAD}mcp.http_app().add_route('/', print)", 3, "mcp.route"),
        (f"{HEAD}mcp.tool(print, enabled=False)", 3, "@mcp.visible"),
        (f"{HEAD}mcp.tool(print, name='a.b')", 3, "letters"),
        (f"{HEAD}mcp.disable(tags={{'a'}})\nprint(mcp.name, mcp.enable())", 3, "@mcp.visible"),
        (f"{HEAD}FastMCP(*'ab')", 3, "keyword"),
        (f"{HEAD}import fastmcp\nfastmcp.Client(mcp)", 4, "tercet.Client"),
        (f"{HEAD}from fastmcp.server.auth.providers.github import G\nG()", 4, "JWTAuth"),
        (f"{TOOL}await ctx.set_state('a', 1)", 5, "mcp.handles"),
        (f"{TOOL}return ctx.transport == 'stdio'", 5, "pipe"),
        (f"{TOOL}await ctx.elicit('Sure?', None)", 5, "ctx.confirm"),
        (f"{TOOL}ctx.request_context.request.headers.get('Authorization')", 5, "verifier"),
        (f"{HEAD}mcp.resource('a://b{{/c,d*}}')(print)", 3, "template"),
        (
            f"{TOOL}from fastmcp import Client, exceptions\n    try: Client('http://127.0.0.1')\n"
            "    except exceptions.ToolError: pass",
            7,
            "its client raises",
        ),
        ("from fastmcp import *", 1, "each name"),
    ],
)
def test_what_cannot_move_is_reported_with_its_line_and_its_fix(tmp_path, source, line, fix):
    write(tmp_path, server=source)
    done = migrate(tmp_path)
    assert done.exit_code == 1 and f"{tmp_path / 'server.py'}:{line}: " in done.stdout
    assert any(p["line"] == line and fix in p["fix"] for p in move(tmp_path)["problems"])


@pytest.mark.parametrize(
    "options",
    [
        "auth=Scoped(required_scopes=['a'])",
        "auth=JWTVerifier(jwks_uri='u', issuer='i', audience='a', required_scopes=['a'])",
    ],
)
def test_a_verifier_that_would_lose_its_scopes_is_not_moved(tmp_path, options):
    source = f"""
        from fastmcp import FastMCP
        from fastmcp.server.auth import JWTVerifier, TokenVerifier
        class Scoped(TokenVerifier):
            async def verify_token(self, token): ...
        mcp = FastMCP("a", {options})
    """
    write(tmp_path, server=source)
    assert move(tmp_path)["problems"]
    names = {}
    exec((tmp_path / "server.py").read_text(), names)
    with pytest.raises(TypeError, match="auth= takes"):
        names["mcp"].asgi_app()


def test_a_notice_points_at_the_exception_whose_text_is_now_hidden(tmp_path):
    write(tmp_path, server=f"{TOOL}raise ValueError('no')")
    assert any(n["line"] == 5 and "ToolError" in n["text"] for n in move(tmp_path)["notices"])


def test_text_from_a_file_cannot_steer_the_terminal(tmp_path):
    write(tmp_path, server=f"{HEAD}# \x1b]0;title\x07\nmcp.run('http', event_store='\x1b[2J')")
    output = migrate(tmp_path).stdout
    assert "\\x1b]0;title" in output and "\\x1b[2J" in output and "\x1b" not in output


def test_without_libcst_it_names_the_extra(tmp_path):
    script = "import sys; sys.modules['libcst'] = None; from tercet.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "migrate", tmp_path], capture_output=True)
    assert done.returncode and b"tercet[migrate]" in done.stderr and b"Traceback" not in done.stderr


HANDLER = '''
@mcp.tool(tags={{"parts"}})
async def find_{n}(part: str, ctx: Context, limit: int = 10) -> dict[str, int]:
    """Find a part."""
    await ctx.log(f"Looking for {{part}}", "debug")
    found = {{name: len(name) for name in ctx.lifespan_context["parts"] if part in name}}
    if len(found) > limit:  # too many to read
        raise ValueError(f"{{len(found)}} parts match.")
    return found

'''


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_fifty_thousand_lines_take_under_thirty_seconds_and_show_a_bar(tmp_path):
    head = "from fastmcp import Context\nfrom .core import mcp\n"
    modules = {
        f"shop__part{m}": head + "".join(HANDLER.format(n=f"{m}_{n}") for n in range(50))
        for m in range(100)
    }
    assert sum(text.count("\n") for text in modules.values()) > 50_000
    write(tmp_path, shop__init="", shop__core=HEAD, **modules)
    ours, theirs = os.openpty()
    before = os.times().children_user  # processor time, which a busy machine does not stretch
    with open(tmp_path / "report.json", "wb") as report:
        process = subprocess.Popen(
            [*TERCET, "migrate", tmp_path, "--write", "--json"],
            stdout=report,
            stderr=theirs,
            env={**os.environ, "TERM": "xterm"},
        )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", 0) as terminal, suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
    assert process.wait() == 0 and os.times().children_user - before < 30
    assert b"Migrating" in shown and len(set(re.findall(rb"\d+%", shown))) > 3
    assert len(json.loads((tmp_path / "report.json").read_text())["changed"]) == 101


def test_settings_fold_into_the_run_of_their_own_branch_though_a_test_reads_them(tmp_path):
    server = """
        from mcp.server.fastmcp import FastMCP
        mcp = FastMCP("a")
        async def main(port):
            if port:
                mcp.settings.port = port
                await mcp.run_streamable_http_async()
            else:
                await mcp.run_stdio_async()
    """
    write(tmp_path, server=server, check="from server import mcp\nassert mcp.settings.port\n")
    assert [each["file"] for each in move(tmp_path)["problems"]] == [str(tmp_path / "check.py")]
    assert "port=http_port" in (tmp_path / "server.py").read_text()
