import os
import sys

import pytest

from tercet import Client
from tests.hosts.conftest import DESK, tercet
from tests.hosts.messages_api import MessagesAPI
from tests.state.support import agree
from tests.support import EXAMPLES, example, output_of


@pytest.fixture(autouse=True)
def databases(monkeypatch, tmp_path):
    for name in ("READING_DB", "SUPPORT_DB"):
        monkeypatch.setenv(name, str(tmp_path / name))


async def test_the_tutorial_adds_a_book_once_and_removes_it_when_confirmed():
    async with Client(example("tutorial")["mcp"], on_question=agree) as client:
        for _ in range(2):
            await client.call_tool("add_book", {"title": "Emma", "idempotency_key": "first"})
        found = await client.call_tool("find_books", {"text": "emm"})
        assert found.structured_content == {"result": [{"id": 1, "title": "Emma"}]}
        assert "Emma" in str(await client.get_prompt("what_next", {"mood": "comedy"}))
        assert (await client.call_tool("remove_book", {"book_id": 1})).text == "Removed."
        assert (await client.call_tool("remove_book", {"book_id": 1})).is_error


@pytest.mark.parametrize("name", ["tutorial", "primitives", "descriptions"])
def test_the_examples_that_teach_design_pass_the_linter(name):
    assert "0 errors, 0 warnings" in tercet("check", EXAMPLES / f"{name}.py", "--strict").stdout


async def test_one_tool_lists_searches_and_counts():
    async with Client(example("descriptions")["mcp"]) as client:
        counted = await client.call_tool("find_orders", {"status": "paid", "limit": 0})
    assert counted.structured_content == {"orders": [], "total": 1}


async def test_a_tool_a_resource_and_a_prompt_share_one_runbook():
    async with Client(example("primitives")["mcp"]) as client:
        found = await client.call_tool("search_runbooks", {"text": "replica"})
        (uri,) = found.structured_content["result"]
        assert "Fail over" in (await client.call_tool("read_resource", {"uri": uri})).text
        assert "Fail over" in str(
            await client.get_prompt("start_incident", {"service": "database"})
        )


@pytest.mark.parametrize("era", ["modern", "legacy"])
async def test_a_step_before_a_question_runs_once_inside_once(era):
    migrated = example("migrating")
    async with Client(migrated["mcp"], era=era, on_question=agree) as client:
        assert (await client.call_tool("book_flight", {"flight": "T1"})).text == "Booked seat 1."
    assert migrated["held"] == migrated["booked"] == ["T1"]


def test_the_connector_example_sends_its_request():
    tercet("lock", DESK)
    with MessagesAPI() as api:
        env = {"ANTHROPIC_BASE_URL": api.url, "ANTHROPIC_API_KEY": "dummy", "MODEL": "any"}
        env |= {"SUPPORT_TOKEN": "hunter2", "SYSTEMROOT": os.environ.get("SYSTEMROOT", "")}
        output = output_of(sys.executable, EXAMPLES / "connector.py", env=env)
    assert "zero data retention" in output
    assert "hunter2" not in output
    assert list(api.requests[0]["tools"][0]["configs"]) == ["find_tickets", "reply_to_ticket"]
