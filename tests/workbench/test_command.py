"""`tercet dev` itself: how it starts and stops, and whom it lets in."""

import os
import signal
import socket
import sys
from pathlib import Path
from urllib.request import url2pathname

import httpx2
import psutil
import pytest
from playwright.sync_api import expect

from tests.support import eventually, free_port
from tests.workbench.conftest import SHOWCASE, Dev

RELOAD = {"do": "reload"}


@pytest.fixture(scope="module")
def workbench(tmp_path_factory):
    with Dev(tmp_path_factory.mktemp("workbench"), SHOWCASE) as dev:
        dev.printed("Ready")
        yield dev


def at(url, path):
    return httpx2.URL(url).copy_with(path=path)


def listening(process):
    return [each.laddr for each in process.net_connections() if each.status == psutil.CONN_LISTEN]


@pytest.mark.parametrize("path", ["/", "/events", "/actions", "/mcp", "/static/index.html"])
def test_only_the_right_token_gets_in(workbench, path):
    other = workbench.url if path == "/mcp" else workbench.host_url
    bare = at(other, path).copy_with(query=None)
    for url in (bare, bare.copy_with(query=b"token="), at(other, path)):
        assert httpx2.get(url).status_code == 403
        assert httpx2.post(url, json=RELOAD).status_code == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://example.com"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"host": "example.com"},
        {"host": "example.com", "origin": "http://example.com"},
    ],
)
def test_a_foreign_origin_or_host_is_refused_even_with_the_token(workbench, headers):
    assert httpx2.get(workbench.url, headers=headers).status_code == 403
    for url in (at(workbench.url, "/actions"), workbench.host_url):
        assert httpx2.post(url, json=RELOAD, headers=headers).status_code == 403


def test_the_page_has_a_strict_policy(workbench):
    page = httpx2.get(workbench.url)
    policy = page.headers["content-security-policy"].split("; ")
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy)
    assert "unsafe" not in str(policy)
    assert (page.status_code, page.headers["referrer-policy"]) == (200, "no-referrer")


@pytest.mark.parametrize(
    "action",
    [
        {"do": "reload", "command": ["echo"]},
        {"do": "reload", "target": "other.py"},
        {"do": "reload", "era": "--help"},
        {"do": "launch"},
        {"do": "answer", "id": "none", "result": {"action": "accept"}},
        {"do": "start", "ask": {"key": "k", "kind": "tool", "name": "plan", "arguments": "[]"}},
        {"do": "copy", "ask": {"key": "k", "kind": "tool", "name": "a\x1b[201~b"}},
        {"do": "copy", "ask": {"key": "k", "kind": "tool", "name": "--help"}},
    ],
)
def test_a_page_can_ask_for_nothing_else(workbench, action):
    assert httpx2.post(at(workbench.url, "/actions"), json=action).status_code == 400


def test_it_listens_on_loopback_and_the_childs_port_needs_a_token_too(workbench):
    [child] = (parent := psutil.Process(workbench.process.pid)).children()
    [(page_address, _)], [(address, port)] = listening(parent), listening(child)
    assert page_address == address == "127.0.0.1"
    assert httpx2.post(f"http://{address}:{port}/mcp", json={}).status_code == 403


@pytest.mark.skipif(os.name == "nt", reason="signals and the stand-in browser are POSIX's")
def test_a_private_file_opens_the_page_and_ctrl_c_leaves_nothing(dev, browser, tmp_path):
    opener, opened, port = tmp_path / "browser", tmp_path / "opened", free_port()
    opener.write_text(f'#!/bin/sh\necho "$@" > "{opened}"\n')
    opener.chmod(0o700)
    workbench = dev(SHOWCASE, "--port", port, env={"BROWSER": str(opener)})
    assert workbench.url.startswith(f"http://127.0.0.1:{port}/?token=")
    argument = eventually(lambda: opened.exists() and opened.read_text()).strip()
    assert workbench.url.partition("token=")[2] not in argument
    file = Path(url2pathname(argument.removeprefix("file://")))
    assert file.parent.stat().st_mode & 0o077 == 0
    with browser.new_page() as page:
        page.goto(argument, wait_until="commit")
        expect(page.locator("#server-name")).to_contain_text("show.case")
        assert page.url == workbench.url
    children = psutil.Process(workbench.process.pid).children()
    workbench.process.send_signal(signal.SIGINT)
    assert workbench.process.wait(60) == 0
    assert children and not any(child.is_running() for child in children)
    assert "Traceback" not in workbench.log
    assert not file.exists()


def test_a_source_that_runs_itself_on_import_is_told_so(dev, tmp_path):
    (tmp_path / "eager.py").write_text("from tercet import MCPServer\nmcp = MCPServer('eager')\n#")
    workbench = dev("eager.py")
    workbench.edit("eager.py", "#", "mcp.run()")
    assert '__name__ == "__main__"' in workbench.log
    workbench.edit("eager.py", "mcp.run()", "")
    assert workbench.log.count("Ready") == 2


@pytest.mark.skipif(os.name == "nt", reason="#! is POSIX's")
def test_a_script_that_is_itself_the_command_is_watched(dev, tmp_path):
    source = f"#!{sys.executable}\nfrom tercet import MCPServer\nMCPServer('first').run()"
    (script := tmp_path / "script.py").write_text(source)
    script.chmod(0o700)
    workbench = dev("--", "./script.py")
    workbench.printed("Ready")
    script.write_text(source.replace("first", "second"))
    workbench.printed("second, 0 tools")


def test_a_command_is_started_again_when_its_script_is_saved(dev, tmp_path):
    source = "from tercet import MCPServer\nMCPServer('first').run()"
    (tmp_path / "script.py").write_text(source)
    workbench = dev("--", sys.executable, "script.py")
    workbench.edit("script.py", "first", "second")
    assert "second, 0 tools" in workbench.log


def test_what_no_save_could_mend_is_exit_status_2(dev):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for words, cause in [
            ([SHOWCASE, "--port", taken.getsockname()[1]], "Try another --port"),
            (["missing.py"], 'There is no file "missing.py"'),
            (["--", "no-such-program"], "Cannot start the server"),
            ([f"http://127.0.0.1:{free_port()}/mcp"], "Check that the server is running"),
        ]:
            workbench = dev(*words)
            assert workbench.process.wait(60) == 2
            assert cause in workbench.log
            assert "Traceback" not in workbench.log


def test_a_save_rescues_a_server_that_hangs_as_it_starts(dev, tmp_path):
    (tmp_path / "stuck.py").write_text("print('stuck', flush=True)\nimport time\ntime.sleep(600)")
    workbench = dev("stuck.py")
    workbench.printed("stuck\n")
    (tmp_path / "stuck.py").write_text("from tercet import MCPServer\nmcp = MCPServer('free')")
    workbench.printed("Ready +free")
