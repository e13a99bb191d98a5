"""One file, run in several ways on the default store."""

import sys

import pytest

from tercet import Client
from tests.state.support import call, text
from tests.support import TERCET

SERVER = """
import os
from pathlib import Path
from tercet import MCPServer

mcp = MCPServer("deployer")

@mcp.tool(idempotency_key=True)
def deploy() -> str:
    with Path(__file__).with_name("runs").open("a") as runs:
        print(os.environ["STAGE"], file=runs)
    return f"deployed to {os.environ['STAGE']}"

if __name__ == "__main__":
    mcp.run()
"""


@pytest.fixture
def deploy(tmp_path):
    server = tmp_path / "server.py"
    server.write_text(SERVER)

    async def deploy(*arguments, key="k", cwd=tmp_path, command=(sys.executable,), **env):
        env = {"XDG_STATE_HOME": str(tmp_path), "STAGE": "staging", **env}
        async with Client([*command, server, *arguments], env=env, cwd=cwd) as client:
            return text(await client.request("tools/call", call("deploy", idempotency_key=key)))

    return deploy


async def test_a_key_never_gets_the_result_of_another_configuration(deploy, tmp_path):
    assert await deploy() == "deployed to staging"
    for answer in (
        await deploy(STAGE="production"),
        await deploy("--production"),
        await deploy(cwd=tmp_path.parent),
    ):
        assert "already ran" in answer and "TERCET_STORE" in answer
    assert await deploy(STAGE="production", key="new") == "deployed to production"
    assert (tmp_path / "runs").read_text().split() == ["staging", "production"]


async def test_a_restart_from_another_terminal_still_replays(deploy, tmp_path):
    await deploy(TERM_SESSION_ID="1", SHLVL="1")
    again = await deploy(
        TERM_SESSION_ID="2",
        SSH_TTY="/dev/pts/2",
        VIRTUAL_ENV="/builds/new",
        STARSHIP_SESSION_KEY="2",
        command=(*TERCET, "run"),
    )
    assert again == "deployed to staging"
    assert (tmp_path / "runs").read_text().split() == ["staging"]


async def test_workers_that_name_a_store_share_results_whatever_their_environment(deploy, tmp_path):
    store = f"sqlite:///{tmp_path / 'named.db'}"
    for host in ("a", "b"):
        assert await deploy(TERCET_STORE=store, HOSTNAME=host) == "deployed to staging"
    assert (tmp_path / "runs").read_text().split() == ["staging"]
