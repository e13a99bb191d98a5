"""The examples in the pages on state, asking, subscriptions and tasks."""

import asyncio
from types import SimpleNamespace

from tercet import Client
from tests.state.support import agree, until
from tests.support import example


async def test_the_shop_pays_once_and_keeps_a_cart():
    shop = SimpleNamespace(**example("state"))
    async with Client(shop.mcp) as client:
        for _ in range(2):
            await client.call_tool("pay", {"account": "a", "cents": 5, "idempotency_key": "k"})
        cart_id = (await client.call_tool("start_cart")).text
        for item in ("tea", "milk"):
            cart = await client.call_tool("add_to_cart", {"cart_id": cart_id, "item": item})
    assert shop.PAYMENTS == [("a", 5)]
    assert cart.structured_content == {"items": ["tea", "milk"]}


async def test_the_travel_agent_asks_and_takes_one_quote():
    travel = SimpleNamespace(**example("asking"))
    content = {"confirm": True, "cabin": "economy", "value": 2}
    async with Client(
        travel.mcp, on_question=lambda *_: {"action": "accept", "content": content}
    ) as client:
        await client.call_tool("cancel_booking", {"reference": "AB123"})
        assert (await client.call_tool("book", {"flight": "LX1"})).text == "Booked LX1."
        assert (await client.call_tool("check_in")).text == "Checked in with 2 bags."
        assert "economy" in (await client.call_tool("change_seat", {"flight": "LX1"})).text
        assert (await client.call_tool("page", {"first_name": "Bob"})).text == "Paged Bob Fox."
        content["value"] = "Ann Ray"
        assert (await client.call_tool("page", {"first_name": "Ann"})).text == "Paged Ann Ray."
    assert ({"LX1"}, ["LX1"]) == (travel.BOOKINGS, travel.QUOTES)


async def test_a_watcher_hears_that_a_build_has_finished():
    builds, received = SimpleNamespace(**example("subscriptions")), []
    async with Client(builds.mcp, on_wire=lambda _, data: received.append(data)) as client:
        await client.call_tool("rebuild", {"branch": "main"})
        watcher = asyncio.create_task(builds.wait_until_passing(client, "builds://branches/main"))
        await until(lambda: b"running" in b"".join(received))
        await builds.on_build_finished("main", "passing")
        await asyncio.wait_for(watcher, 60)
    assert b"notifications/resources/updated" in b"".join(received)


async def test_the_archive_runs_its_jobs_as_tasks():
    states = []
    async with Client(example("tasks")["mcp"], on_question=agree) as client:
        results = await asyncio.gather(
            client.call_tool("reindex", {"shelves": 2}, on_task=states.append),
            client.call_tool("import_shelf", {"shelf": 3}, on_task=states.append),
        )
    assert [result.text for result in results] == ["Indexed 2 shelves.", "Imported shelf 3."]
    assert len({state["taskId"] for state in states}) == 2
