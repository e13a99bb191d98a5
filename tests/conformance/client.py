"""The program that the conformance suite runs against each of its scenario servers."""

import asyncio
import json
import os
import sys

import httpx2

from tercet import Client, IdentityProvider, OAuth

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


def auth_for(url, scenario, context):
    """The suite's issuers agree at once, so following their redirect is all that a user does."""
    options = {name: context.get(name) for name in ("client_id", "client_secret", "issuer")}
    if context.get("client_id") and not options["issuer"]:
        # Whoever is handed a secret is told its issuer too, but these scenarios leave that out.
        metadata = httpx2.URL(url).join("/.well-known/oauth-protected-resource/mcp")
        [options["issuer"]] = httpx2.get(metadata).json()["authorization_servers"]
    if "idp_issuer" in context:
        options["identity_provider"] = IdentityProvider(
            context["idp_issuer"],
            id_token=context["idp_id_token"],
            client_id=context["idp_client_id"],
        )
    return OAuth(
        private_key=context.get("private_key_pem"),
        client_credentials=scenario.startswith("auth/client-credentials"),
        client_metadata_url="https://conformance-test.local/client-metadata.json",
        browser=lambda page: httpx2.get(page, follow_redirects=True),
        save=False,
        **options,
    )


async def main(url, scenario, context):
    auth = auth_for(url, scenario, context) if scenario.startswith("auth/") else None
    async with Client(url, auth=auth, on_question=answer) as client:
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
        elif auth or "tools" in client.capabilities:
            await use_everything(client)


if __name__ == "__main__":
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    asyncio.run(main(sys.argv[-1], os.environ["MCP_CONFORMANCE_SCENARIO"], context))
