"""The official Python client uses the examples."""

import asyncio
import contextlib
import json

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp_types import ElicitResult, PromptReference, ResourceUpdatedNotification

from tests.interop.expected import TOUR


def connect(target, **options):
    return Client(target if isinstance(target, str) else StdioServerParameters(**target), **options)


async def ticket(client, number):
    return json.loads((await client.read_resource(f"support://tickets/{number}")).contents[0].text)


@pytest.mark.filterwarnings("ignore:resources/subscribe is removed")
@pytest.mark.parametrize(
    ("mode", "revision", "not_found"),
    [("auto", "2026-07-28", -32602), ("legacy", "2025-11-25", -32002)],
)
async def test_the_official_client_tours_the_examples(examples, mode, revision, not_found):
    seen = {"questions": [], "progress": [], "escalations after no, then yes": []}
    answers = [
        ElicitResult(action="decline"),
        ElicitResult(action="accept", content={"confirm": True}),
    ]
    updates = asyncio.Queue()

    async def on_question(context, params):
        seen["questions"].append(params.message)
        return answers.pop(0)

    async def on_message(message):
        if isinstance(message, ResourceUpdatedNotification):
            updates.put_nowait(message.params)

    async def on_progress(progress, total, message):
        seen["progress"].append(progress)

    options = {"mode": mode, "elicitation_callback": on_question, "message_handler": on_message}
    async with connect(examples["desk"], **options) as desk, contextlib.AsyncExitStack() as stack:

        async def call(tool, **arguments):
            return (await desk.call_tool(tool, arguments)).structured_content

        assert desk.protocol_version == revision
        seen["server"] = desk.server_info.name
        seen["tools"] = sorted(tool.name for tool in (await desk.list_tools()).tools)
        seen["resources"] = sorted(each.uri for each in (await desk.list_resources()).resources)
        templates = (await desk.list_resource_templates()).resource_templates
        seen["templates"] = sorted(each.uri_template for each in templates)

        found = await call("find_tickets", filter={"priority": "high"})
        seen["found"] = [each["id"] for each in found["tickets"]]
        refused = await desk.call_tool("find_tickets", {"limit": "many"})
        seen["bad argument is a tool error"] = refused.is_error
        with pytest.raises(MCPError) as error:
            await ticket(desk, 99)
        assert error.value.code == not_found

        prompt = await desk.get_prompt("triage_ticket", {"ticket_id": "1"})
        seen["prompt"] = [message.content.type for message in prompt.messages]
        offered = await desk.complete(
            PromptReference(name="triage_ticket"), {"name": "ticket_id", "value": "5"}
        )
        seen["completions"] = offered.completion.values

        if mode == "legacy":
            await desk.subscribe_resource("support://tickets/1")
            next_update = updates.get
        else:
            listening = desk.listen(resource_subscriptions=["support://tickets/1"])
            next_update = aiter(await stack.enter_async_context(listening)).__anext__
        for _ in range(2):
            await call("reply_to_ticket", ticket_id=1, body="We are on it.", idempotency_key="k")
        seen["update"] = (await asyncio.wait_for(next_update(), 60)).uri
        seen["replies after a retry"] = [r["body"] for r in (await ticket(desk, 1))["replies"]]

        for _ in range(2):
            await call("escalate_ticket", ticket_id=2)
            seen["escalations after no, then yes"].append((await ticket(desk, 2))["escalations"])

        draft_id = (await call("start_draft", ticket_id=6, text="Hello."))["draft_id"]
        await call("extend_draft", draft_id=draft_id, text="It is mended.")
        seen["draft"] = (await call("send_draft", draft_id=draft_id, idempotency_key="d"))["body"]

        review = await desk.call_tool("review_backlog", progress_callback=on_progress)
        seen["review"] = review.structured_content

    async with connect(examples["weather"], mode=mode) as weather:
        forecast = await weather.call_tool(
            "get_forecast", {"latitude": 38.8894, "longitude": -77.0352}
        )
        seen["forecast"] = forecast.content[0].text
        failed = await weather.call_tool("get_alerts", {"state": "TX"})
        seen["failure of the service is a tool error"] = failed.is_error

    assert seen == TOUR
