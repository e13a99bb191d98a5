"""Registers the catalogue, as `BENCH_FEATURE` varies it, on any Python contender."""

import os
from dataclasses import is_dataclass
from datetime import date
from functools import cache
from types import FunctionType
from typing import Annotated, Literal, get_args, get_origin

import catalogue

FEATURE = os.environ.get("BENCH_FEATURE", "")
PORT = int(os.environ.get("BENCH_PORT", "0"))
WORKERS = int(os.environ.get("BENCH_WORKERS", "1"))
ISSUER = os.environ.get("BENCH_ISSUER", "")
AUDIENCE = "https://bench.example/mcp"
MAX_MESSAGE = 16 * 1024 * 1024


def register(mcp, context_type, **text_only):
    """`text_only` are the tool options that make a peer send a string once, as Tercet does."""
    tools, templates = catalogue.TOOLS, catalogue.TEMPLATES
    if FEATURE == "scale":
        tools, templates = numbered(int(os.environ["BENCH_SIZE"]))
    elif FEATURE == "pydantic":
        use_pydantic(tools)
    elif FEATURE in ("wide", "streaming"):
        tools = [*tools, *wide_tools(context_type)]
    for tool in tools:
        mcp.tool(**(text_only if tool.__annotations__["return"] is str else {}))(tool)
    for uri, read in templates.items():
        mcp.resource(uri)(read)
    mcp.prompt()(catalogue.triage)


def use_pydantic(tools):
    """Turns the records into models, and gives plain types a limit, as most real servers do."""
    from pydantic import AfterValidator, Field, create_model

    limits = {int: Field(ge=0), float: Field(ge=0), str: Field(max_length=200)}

    @cache
    def modelled(hint):
        if is_dataclass(hint):
            fields = {name: modelled(each) for name, each in hint.__annotations__.items()}
            return create_model(hint.__name__, **fields)
        if get_origin(hint) is list:
            return Annotated[list[modelled(*get_args(hint))], Field(max_length=1000)]
        if hint is date or get_origin(hint) is Literal:
            return Annotated[hint, AfterValidator(lambda value: value)]
        return Annotated[hint, limits[hint]] if hint in limits else hint

    for tool in tools:
        hints = tool.__annotations__
        hints |= {k: modelled(v) for k, v in hints.items() if (k, v) != ("return", str)}


def wide_tools(context_type):
    from pydantic import BaseModel, Field

    class Line(BaseModel):
        sku: str = Field(min_length=3)
        quantity: int = Field(gt=0)

    class Order(BaseModel):
        customer: str
        lines: list[Line]

    async def place_order(order: Order) -> Order:
        """Take and return Pydantic models."""
        return order

    async def count_up(steps: int, ctx: context_type) -> int:
        """Report progress at each step."""
        for step in range(steps):
            await ctx.report_progress(step + 1, steps)
        return steps

    async def take_text(text: str) -> int:
        """Count the characters of a text."""
        return len(text)

    repeated = cache(str.__mul__)

    async def give_text(line: str, times: int) -> str:
        """Repeat a line."""
        return repeated(line, times)

    return [place_order, count_up, take_text, give_text]


def numbered(size):
    """`size` tools and templates. No two share a signature, so each costs its own schema."""

    async def tool(key, limit=10):
        """Look up one of many things."""
        return key + limit

    async def read(key):
        """One of many things."""
        return f"Item {key}"

    def copy(fn, name, parameters, returns):
        code = fn.__code__.replace(co_name=name, co_qualname=name, co_varnames=parameters)
        made = FunctionType(code, globals(), name, fn.__defaults__)
        made.__annotations__ = dict.fromkeys(parameters, int) | {"return": returns}
        return made

    tools = [copy(tool, f"tool_{n}", (f"key_{n}", "limit"), int) for n in range(size)]
    templates = {
        f"items://kind{n}/{{key_{n}}}": copy(read, f"item_{n}", (f"key_{n}",), str)
        for n in range(size)
    }
    return tools, templates


def serve_peer(module, run_stdio):
    """Run a peer on uvloop and httptools with no access log. `module` has an `app` factory."""
    if not PORT:
        import anyio

        # uvloop makes a call quicker, but a start slower and larger.
        anyio.run(run_stdio, backend_options={"use_uvloop": not os.environ.get("BENCH_STARTING")})
        return

    import uvicorn

    uvicorn.run(
        f"{module}:app",
        factory=True,
        port=PORT,
        workers=WORKERS,
        loop="uvloop",
        http="httptools",
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
