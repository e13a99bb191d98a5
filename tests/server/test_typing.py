"""What the docs show passes mypy and pyright, and what is wrong does not."""

import os
import re
import subprocess
import sys

import pytest

from tests.support import PATH, program

# A line that ends in "# wrong" must be reported, and no other.
PROGRAM = """
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Any, assert_type

from tercet import INVALID_PARAMS, Answer, Ask, Caller, CallNext, Context, Handles, MCPError
from tercet import MCPServer, SyncContext, Verifier

@dataclass
class Seat:
    row: int

@asynccontextmanager
async def lifespan(server: MCPServer) -> AsyncIterator[Seat]:
    yield Seat(1)

async def bare() -> AsyncIterator[Seat]:
    yield Seat(1)

async def timed(ctx: Context, call_next: CallNext) -> dict[str, Any]:
    return await call_next(ctx)

async def forgetful(ctx: Context, call_next: CallNext) -> None: ...
async def confused(ctx: int, call_next: str) -> dict[str, Any]: return {}
def blocking(ctx: Context, call_next: CallNext) -> dict[str, Any]: return {}

class Keys:
    async def verify(self, token: str) -> Caller | None:
        return None

verifier: Verifier = Keys()
mcp = MCPServer("typed", lifespan=lifespan, middleware=[timed], auth=verifier)
MCPServer(lifespan=bare)
MCPServer(middleware=[forgetful])  # wrong
MCPServer(middleware=[confused])  # wrong
MCPServer(middleware=[blocking])  # wrong
seats: Handles[Seat] = mcp.handles(Seat)

@mcp.tool
async def awaits(ctx: Context[Seat], chosen: Annotated[Answer[Seat], Ask("Which?")]) -> int:
    assert_type(ctx.lifespan, Seat)
    assert_type(ctx.headers.get("a"), str | None)
    ctx.headers["a"] = "b"  # wrong
    answer = await ctx.elicit("Which?", Seat)
    print(answer.data.row)  # wrong
    if answer.action != "accept":
        raise MCPError(INVALID_PARAMS, "No.")
    return answer.data.row + (chosen.data.row if chosen else 0)

@mcp.tool
def blocks(ctx: SyncContext[Seat], plain: SyncContext) -> int:
    ctx.report_progress(1, 2)
    ctx.info(plain.lifespan)
    ctx.notify_resource_updated("a://b")
    ctx.start_task()
    assert_type(ctx.confirm("Sure?"), bool)
    assert_type(ctx.once("a", lambda: Seat(1)), Seat)
    assert_type(ctx.read_resource("a://b")[0].content, str | bytes)
    print(ctx.lifespan.column)  # wrong
    answer = ctx.elicit("Which?", Seat)
    return answer.data.row if answer else ctx.lifespan.row
"""


@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_a_type_checker_reports_the_wrong_lines_and_no_others(checker, tmp_path):
    (tmp_path / "typed.py").write_text(PROGRAM)
    options = ["--strict"]
    if checker == "pyright":
        program("node")
        options = ["--pythonpath", sys.executable]
    env = {**os.environ, "PATH": PATH, "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}
    command = [sys.executable, "-m", checker, *options, "typed.py"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    reported = {int(line) for line in re.findall(r"typed\.py:(\d+)\S* (?:- )?error", done.stdout)}
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert reported == wrong, done.stdout + done.stderr
