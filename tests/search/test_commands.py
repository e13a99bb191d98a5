"""`tercet run --search`, and what the commands that vet a server see of a searched one."""

import pytest

from tercet import Client, MCPError
from tests.search.support import OWN, listed, search, through
from tests.search.test_calls import BANK
from tests.support import EXAMPLES, TERCET, serving

TRAVEL = str(EXAMPLES / "asking.py")


@pytest.mark.parametrize("target", [[TRAVEL], ["--", *TERCET, "run", TRAVEL]])
async def test_run_puts_any_server_behind_a_search(target):
    def agree(method, params):
        return {"action": "accept", "content": {"confirm": True}}

    async with Client([*TERCET, "run", "--search", *target], on_question=agree) as client:
        assert await listed(client) == OWN
        assert (await search(client, "cancelling bookings"))[0] == "cancel_booking"
        result = await through(client, "cancel_booking", {"reference": "AB123"})
        assert result.text == "Booking AB123 is cancelled."


async def test_runs_filters_hold_behind_the_search_in_every_worker():
    options = "--dev", "--search", "--read-only", "--exclude", "count_*", "--workers", "2"
    with serving(BANK, *options) as server:
        async with Client(server.url) as client:
            assert await listed(client) == [*OWN, "history"]
            assert await search(client, "money cash balance") == ["get_balance"]
            with pytest.raises(MCPError, match="Unknown tool"):
                await through(client, "add_interest")
