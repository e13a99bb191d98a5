"""The program that the conformance suite runs against each of its scenario servers."""

import asyncio
import json
import os
import sys

from tercet import Client

SAMPLES = {"number": 2, "integer": 2, "boolean": True, "string": "text"}


def answer(method, params):
    """Agrees to everything, and leaves each field that has a default for the client to fill."""
    fields = params["requestedSchema"]["properties"]
    content = {
        name: SAMPLES[each["type"]] for name, each in fields.items() if "default" not in each
    }
    return {"action": "accept", "content": content}


async def use_everything(client):
    for tool in await client.list_tools():
        fields = tool["inputSchema"].get("properties", {})
        arguments = {name: SAMPLES.get(each.get("type")) for name, each in fields.items()}
        await client.call_tool(tool["name"], arguments)
    if "resources" in client.capabilities:
        for resource in await client.list_resources():
            await client.read_resource(resource["uri"])
    if "prompts" in client.capabilities:
        for prompt in await client.list_prompts():
            await client.get_prompt(prompt["name"])


async def main(url, scenario, context):
    async with Client(url, on_question=answer) as client:
        if scenario == "json-schema-2020-12-preservation":
            schemas = {tool["name"]: tool["inputSchema"] for tool in await client.list_tools()}
            schema = schemas["json_schema_2020_12_tool"]
            await client.call_tool("json_schema_echo", {"schema": schema})
        elif scenario == "json-schema-ref-no-deref":
            await client.list_tools()
        elif "toolCalls" in context:
            await client.list_tools()
            for call in context["toolCalls"]:
                await client.call_tool(call["name"], call["arguments"])
        elif "tools" in client.capabilities:
            await use_everything(client)


if __name__ == "__main__":
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    asyncio.run(main(sys.argv[-1], os.environ["MCP_CONFORMANCE_SCENARIO"], context))
