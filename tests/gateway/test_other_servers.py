"""The reference server, written with the TypeScript SDK, behind a gateway."""

import asyncio

import pytest

from tercet import Client
from tests.client.test_other_servers import EVERYTHING_ON_LOOPBACK
from tests.gateway.support import gateway, names
from tests.support import Service, free_port, node_module, program, until


def everything():
    script = node_module("@modelcontextprotocol/server-everything/dist/index.js")
    return [program("node"), script]


def answer(method, params):
    if method == "sampling/createMessage":
        return {"role": "assistant", "model": "m", "content": {"type": "text", "text": "sampled"}}
    return {"roots": []} if method == "roots/list" else {"action": "decline"}


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_its_questions_progress_task_links_and_updates_cross(era):
    async with Client(gateway(everything()), era=era, on_question=answer) as client:

        async def has_questions():  # it adds these tools after the handshake
            return "trigger-sampling-request" in await names(client)

        await until(has_questions)
        sampled = await client.call_tool("trigger-sampling-request", {"prompt": "Hello"})
        assert "sampled" in sampled.text
        assert "declined" in (await client.call_tool("trigger-elicitation-request")).text

        steps, slow = [], {"duration": 0.1, "steps": 2}
        await client.call_tool(
            "trigger-long-running-operation", slow, on_progress=lambda *step: steps.append(step[0])
        )
        assert steps == [1, 2]
        report = await client.call_tool("simulate-research-query", {"topic": "bees"})
        assert not report.is_error and "bees" in report.text

        uri = (await client.call_tool("get-resource-links", {"count": 1})).content[-1]["uri"]
        assert (await client.read_resource(uri))[0]["uri"] == uri
        async with client.listen([uri]) as events:
            await client.call_tool("toggle-subscriber-updates")
            assert (await asyncio.wait_for(anext(events), 60))["params"]["uri"] == uri


async def test_a_session_that_it_has_forgotten_is_replaced():
    port = free_port()
    node, script = everything()
    command = [node, "-e", EVERYTHING_ON_LOOPBACK, script.parent / "transports/streamableHttp.js"]
    with Service(command, port, env={"PORT": str(port)}) as server:
        async with Client(gateway(server.url)) as client:

            async def echoes():
                return not (await client.call_tool("echo", {"message": "hi"})).is_error

            assert await echoes()
            server.kill()
            await asyncio.to_thread(server.start)
            await until(echoes, despite=Exception)
