import asyncio
import contextlib
import functools
import itertools
import sys
import textwrap
from pathlib import Path

from tercet import Client
from tercet.state.errors import StoreError
from tests import support
from tests.support import Service, free_port, program, serving

DESK = Path(__file__).with_name("desk.py")
SHOP = Path(__file__).with_name("shop.py")
ANN, BOB = "ann-0123456789abcdef", "bob-0123456789abcdef"

until = functools.partial(support.until, despite=StoreError)


@contextlib.asynccontextmanager
async def worker_process(url, body):
    """Another process that runs `body` with `state` open on `url`."""
    source = (
        "import asyncio, sys, time\n"
        "from tercet.state.state import State\n"
        "async def main():\n"
        f"    state = State('desk', url={url!r}, origin='', quota=None)\n"
        f"{textwrap.indent(textwrap.dedent(body), '    ')}\n"
        "asyncio.run(main())\n"
    )
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-uc", source, stdin=asyncio.subprocess.PIPE, stdout=asyncio.subprocess.PIPE
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        process.stdin.close()
        await process.communicate()


def redis_service(folder, durable=True):
    """A real Redis at `.url`, by default with the persistence that the docs prescribe."""
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    command += ["--appendonly", "yes" if durable else "no", "--appendfsync", "always"]
    service = Service(command, port, cwd=folder)
    service.url = f"redis://127.0.0.1:{port}/0"
    return service


def effects(tag):
    """What the desk server's calls with this tag have done so far."""
    return Path(tag).read_text().split() if Path(tag).exists() else []


def hold(tag):
    Path(f"{tag}.hold").touch()


def let_go(tag):
    Path(f"{tag}.hold").unlink(missing_ok=True)


class Pair:
    """Two servers, each a process of its own, on one store."""

    def __init__(self, url, size=2, server=DESK):
        self.store = url
        self.workers = [serving(server, env=self.env) for _ in range(size)]

    @property
    def env(self):
        return {"TERCET_STORE": self.store, "TERCET_PUBLIC_URL": "http://127.0.0.1/mcp"}

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            for worker in self.workers:
                stack.enter_context(worker)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure):
        for worker in self.workers:
            worker.process.terminate()
        self._stack.close()

    def client(self, worker, token=ANN, **options):
        return Client(self.workers[worker].url, token=token, on_question=agree, **options)

    @contextlib.asynccontextmanager
    async def balanced(self, **options):
        """A client whose every HTTP request goes to the worker that did not get the last one."""
        turns, links = itertools.cycle(self.workers), set()

        async def pipe(reader, writer):
            with contextlib.closing(writer), contextlib.suppress(ConnectionError):
                while data := await reader.read(65536):
                    writer.write(data)

        async def serve(reader, writer):
            links.add(asyncio.current_task())
            replies, requests = await asyncio.open_connection("127.0.0.1", next(turns).port)
            await asyncio.gather(pipe(reader, requests), pipe(replies, writer))

        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp"
            async with Client(url, token=ANN, headers={"Connection": "close"}, **options) as client:
                yield client
        await asyncio.gather(*links)


def agree(method, params):
    """Say yes to anything, and choose row 7."""
    fields = params.get("requestedSchema", {}).get("properties", {})
    if not fields:
        return {"action": "accept"}
    return {"action": "accept", "content": {"row": 7} if "row" in fields else {"confirm": True}}


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def answered(params, asked, answer=None):
    """The retry of `params` that answers every question in the result `asked`."""
    answers = {key: answer or agree(**each) for key, each in asked["inputRequests"].items()}
    return params | {"requestState": asked["requestState"], "inputResponses": answers}


def text(result):
    return result["content"][0]["text"]


async def start(client, name, **arguments):
    """Start a task, and return the parameters that name it."""
    return {"taskId": (await client.request("tools/call", call(name, **arguments)))["taskId"]}


async def reaches(client, task, status):
    async def state():
        found = await client.request("tasks/get", task)
        assert found["status"] in (status, "working", "input_required"), found
        return found["status"] == status and found

    return await until(state)


async def give_up(client, request, tag):
    """Cancel `request` while its body is running, then let the body go on."""
    hold(tag)
    attempt = asyncio.create_task(request)
    await until(lambda: effects(tag))
    attempt.cancel()
    await asyncio.wait([attempt])
    await client.call_tool("ping")
    let_go(tag)
