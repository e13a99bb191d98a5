"""Other people's clients sign in, in Chromium, through nginx taking two workers in turn."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import types

import httpx2
import mcp
import pytest
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from playwright.async_api import async_playwright, expect

from tercet import Client, ClientError, OAuth
from tests.signin.providers import CLIENT_ID, CLIENT_SECRET, GitHub
from tests.signin.visitor import WEB
from tests.state.support import redis_service
from tests.support import (
    NODE_MODULES,
    ROOT,
    Service,
    free_port,
    missing,
    node_module,
    program,
    serving,
    until,
)
from tests.workbench.conftest import QUIET

NGINX = """
daemon off; pid nginx.pid; error_log stderr; events {{}}
http {{
    log_format workers '$upstream_addr $uri';
    access_log access.log workers;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
    scgi_temp_path .;
    upstream workers {{ server 127.0.0.1:{0}; server 127.0.0.1:{1}; }}
    server {{
        listen 127.0.0.1:{port};
        location {prefix}/ {{ proxy_pass http://workers{kept}/; proxy_buffering off; }}
        {others}
    }}
}}
"""
ADA = {"login": "ada"}


@pytest.fixture(
    scope="module",
    params=[
        ("oidc", "sqlite", "", ""),
        ("oidc", "redis", "/team", "/team"),
        ("github", "sqlite", "/team", ""),
        ("github", "redis", "", ""),
    ],
    ids=lambda choice: f"{choice[0]}-{choice[1]}",
)
def site(request, tmp_path_factory):
    """Two are under a path prefix, which the proxy keeps for one and strips for the other."""
    kind, store, prefix, kept = request.param
    folder, port = tmp_path_factory.mktemp("site"), free_port()
    issuer = f"http://127.0.0.1:{port}{prefix}"
    with contextlib.ExitStack() as stack:
        if kind == "github":
            github = stack.enter_context(GitHub())
            github.login, github.lifetime, origin = None, 28800, github.origin
            options = {"provider": "github", "metadata": github.overrides}
        else:
            node_module("oidc-provider")
            command = [program("node"), ROOT / "tests/node/accounts.js", there := free_port()]
            command += [CLIENT_ID, CLIENT_SECRET, f"{issuer}/oauth/callback"]
            stack.enter_context(Service(command, there))
            options = {"provider": (origin := f"http://127.0.0.1:{there}")}
        options |= {"api": f"{origin}/api/me", "public_url": f"{issuer}/mcp"}
        options["store"] = f"sqlite:///{folder / 'store.db'}"
        if store == "redis":
            options["store"] = stack.enter_context(redis_service(folder)).url
        env = {"SIGN_IN": json.dumps(options), "PYTHONPATH": str(ROOT)}
        workers = [
            stack.enter_context(serving(ROOT / "tests/signin/server.py", env=env)) for _ in "ab"
        ]
        others = "location / { return 404; }" if prefix else ""
        ports = (worker.port for worker in workers)
        text = NGINX.format(*ports, port=port, prefix=prefix, kept=kept, others=others)
        (folder / "nginx.conf").write_text(text)
        stack.enter_context(Service([program("nginx"), "-p", folder, "-c", "nginx.conf"], port))
        yield types.SimpleNamespace(url=f"{issuer}/mcp", issuer=issuer, workers=workers)
        steps = re.findall(r"^(\S+) \S*/oauth/", (folder / "access.log").read_text(), re.MULTILINE)
        assert len(set(steps)) == 2
        for worker in workers:
            assert not re.search(f"Traceback|tercet_|ghu_|{CLIENT_SECRET}", worker.log), worker.log


@pytest.fixture
async def page():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)
        page, faults = await browser.new_page(), []
        page.set_default_timeout(60_000)
        page.on("console", lambda said: "style" in said.text and faults.append(said.text))
        yield page
        await browser.close()
    assert faults == []


async def sign_in(page, url, login="ada"):
    await page.goto(url)
    await page.get_by_role("button", name="Allow").click()
    await page.locator("[name=login]").fill(login)
    await page.get_by_role("button", name="Sign-in").click()


@contextlib.asynccontextmanager
async def node(*words):
    command = [program("node"), *map(str, words)]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


async def test_the_official_python_client(site, page):
    async with asyncio.TaskGroup() as user:

        async def open_url(url):
            user.create_task(sign_in(page, url))

        async with (
            httpx2.AsyncClient(auth=BrowserAuth("Python", open_url=open_url)) as http,
            mcp.Client(streamable_http_client(site.url, http_client=http)) as client,
        ):
            for tool in ("at_the_api", "at_the_api_from_a_thread"):
                assert json.loads((await client.call_tool(tool, {})).content[0].text) == ADA


@pytest.mark.parametrize("flavour", ["sdk", "auto"])
async def test_the_official_typescript_clients(site, page, flavour):
    async with node(ROOT / "tests/node/sign_in.js", flavour, site.url) as process:
        await sign_in(page, (await process.stdout.readline()).decode())
        assert list(map(json.loads, (await process.stdout.read()).splitlines())) == [ADA, ADA]


async def test_our_own_client_is_told_of_a_refusal_and_stays_signed_in_through_a_restart(
    site, page
):
    async def connect(login, auth):
        async with asyncio.TaskGroup() as user:

            async def show(url):
                user.create_task(sign_in(page, url, login))

            auth.browser = show
            try:
                async with Client(site.url, auth=auth) as client:
                    return json.loads((await client.call_tool("at_the_api")).text)
            except ClientError as error:
                return str(error)

    assert "mallory@example.com may not use" in await connect("mallory", OAuth(save=False))
    await page.context.clear_cookies()
    auth = OAuth(save=False)
    assert await connect("ada", auth) == ADA
    for worker in site.workers:
        worker.kill()
        await asyncio.to_thread(worker.start)
    assert await connect("bob", auth) == ADA


async def test_the_conformance_suites_authorization_scenarios(ada, page, github, tmp_path):
    github.login = None
    await ada.register(redirect_uris=["http://127.0.0.1/callback"])
    suite = node_module("@modelcontextprotocol/conformance/dist/index.js")
    words = ["--url", ada.issuer, "--client-id", ada.client_id, "--resource", ada.url]
    async with node(suite, "authorization", *words, "-p", free_port(), "-o", tmp_path) as process:
        while not (line := await process.stdout.readline()).startswith(b"http"):
            assert line
        await sign_in(page, line.decode())
        printed = await process.stdout.read()
        assert await process.wait() == 0, printed
    reports = [json.loads(path.read_text()) for path in tmp_path.glob("*/checks.json")]
    assert {check["id"]: check["status"] for report in reports for check in report} == {
        "authorization-server-metadata": "SUCCESS",
        "authorization-server-metadata-cimd": "SUCCESS",
        "authorization-code-grant": "SUCCESS",
    }


async def test_another_site_can_neither_frame_the_page_nor_post_its_form(ada, page, github):
    ada.redirect = WEB
    forged = await ada.authorize()
    form = re.search(r"<form.*</form>", forged.text, re.DOTALL)[0]
    trap = f'<iframe src="{forged.url}"></iframe>{form}'.encode()
    github.routes["/trap"] = lambda r: r.answer(200, trap, **{"content-type": "text/html"})
    await page.goto(str(forged.url))  # so that the browser has our cookie
    await expect(page.get_by_role("heading")).to_have_text("Let Desk act as you?")
    await page.goto(f"{github.origin}/trap")
    assert await page.frames[1].get_by_role("button", name="Allow").count() == 0
    async with page.expect_response("**/oauth/consent") as posted:
        await page.get_by_role("button", name="Allow").click()
    assert (await posted.value).status == 403 and github.asked == []


async def test_claude_code_signs_in(serve, github, page, tmp_path):
    programs = sorted(NODE_MODULES.glob("@anthropic-ai/claude-code-*/claude"))
    claude = [programs[0] if programs else missing("Claude Code"), "mcp"]
    # Its own metadata document is on the internet, so it is made to register instead.
    ada, github.login = await serve(github, client_documents=False), None
    env = {
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path),
        "ANTHROPIC_API_KEY": "dummy",
        "PATH": os.defpath,
    }
    env |= {"ANTHROPIC_BASE_URL": github.origin, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    printed = tmp_path / "printed"

    def run(*words):
        with contextlib.ExitStack() as stack:  # it waits for the browser only on a terminal
            ends = [stack.enter_context(open(end, "rb")) for end in os.openpty()]
            output = stack.enter_context(printed.open("w"))
            options = {"env": env, "cwd": tmp_path, "stdin": ends[1], "stdout": output}
            subprocess.run([*claude, *words], check=True, timeout=100, **options)
        return printed.read_text()

    await asyncio.to_thread(run, "add", "--transport", "http", "notes", ada.url)
    login = asyncio.create_task(asyncio.to_thread(run, "login", "notes", "--no-browser"))
    link = await until(lambda: re.search(r"http://\S+?/authorize\?[!-~]+", printed.read_text()))
    await sign_in(page, link[0])
    await login
    assert "Connected" in await asyncio.to_thread(run, "get", "notes")
    assert {user["username"] for user in ada.users} == {"ada"}
