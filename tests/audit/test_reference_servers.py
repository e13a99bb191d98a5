"""Other people's published servers: no false alarm, a true diff, and a guard they work through."""

import pytest

from tercet.audit import lock
from tercet.audit.catalogue import fetch
from tercet.audit.check import Seen, check
from tercet.audit.diff import diff
from tercet.client.client import Client
from tests.support import TERCET, node_module, program


def command(name, folder):
    if name in ("git", "time"):
        return [program(f"mcp-server-{name}")]
    package = name if name.startswith("server-") else f"@modelcontextprotocol/server-{name}"
    arguments = [str(folder)] if "filesystem" in name else []
    return [program("node"), str(node_module(f"{package}/dist/index.js")), *arguments]


async def review(name, folder):
    seen = Seen()
    async with Client(command(name, folder), era="legacy", on_wire=seen.on_wire) as client:
        catalogue = await fetch(client)
        await seen.expand(client, catalogue)
    return catalogue, check(catalogue, seen=seen)


@pytest.mark.parametrize(
    ("name", "warnings"),
    [
        ("everything", {"openai-schema", "undescribed-parameter"}),
        ("filesystem", {"undescribed-parameter"}),
        ("memory", {"unsafe-retry"}),
        ("sequential-thinking", set()),
        ("git", {"undescribed-parameter"}),
        ("time", set()),
    ],
)
async def test_a_reference_server_raises_no_error_and_no_safety_finding(tmp_path, name, warnings):
    catalogue, findings = await review(name, tmp_path)
    assert catalogue.tools
    assert {finding.rule for finding in findings} <= warnings


async def test_a_release_whose_schemas_come_out_empty_is_caught(tmp_path):
    # Under zod 4, filesystem 2025.8.21 sends input schemas that hold nothing but "$schema".
    catalogue, findings = await review("server-filesystem-2025", tmp_path)
    empty = {tool["name"] for tool in catalogue.tools if set(tool["inputSchema"]) == {"$schema"}}
    assert {finding.name for finding in findings if finding.severity == "error"} == empty != set()


async def test_the_diff_of_two_published_versions_is_right_change_by_change(tmp_path):
    old, _ = await review("server-filesystem-2025-11", tmp_path)
    new, _ = await review("filesystem", tmp_path)
    assert sorted((change.impact, change.name, change.path) for change in diff(old, new)) == sorted(
        [
            ("breaking", "move_file", "annotations.destructiveHint"),
            ("breaking", "read_media_file", "output.content[]"),  # it may now hold a resource
            ("compatible", "read_media_file", "output.content[].type"),  # and never a "blob"
            ("wording", "read_media_file", "description"),
            *(("compatible", tool["name"], "annotations.openWorldHint") for tool in new.tools),
        ]
    )


async def test_the_everything_server_works_through_the_guard_questions_included(tmp_path):
    server, asked = command("everything", tmp_path), []

    def decline(method, params):
        asked.append(method)
        return {"action": "decline"}

    host = {"on_question": decline, "client_capabilities": {"elicitation": {"form": {}}}}
    async with Client(server, **host) as direct:
        lock.write(tmp_path / "lock.json", await fetch(direct))
    async with Client([*TERCET, "guard", tmp_path / "lock.json", "--", *server], **host) as guarded:
        assert "5" in (await guarded.call_tool("get-sum", {"a": 2, "b": 3})).text
        assert not (await guarded.call_tool("trigger-elicitation-request")).is_error
        assert await guarded.read_resource("demo://resource/dynamic/text/1")
        assert lock.drift(lock.read(tmp_path / "lock.json"), await fetch(guarded)) == []
    assert asked == ["elicitation/create"]
