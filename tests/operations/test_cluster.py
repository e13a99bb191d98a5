"""Two instances of the support desk behind nginx, as docs/deployment.md sets them up."""

import asyncio
import contextlib
import itertools
import json
import re

import pytest

from tercet import Client, MCPError
from tests.auth.issuer import Issuer
from tests.auth.wire import ERAS, MODERN, YES, Peer
from tests.support import ROOT, Service, free_port, program, serving, until

TICKET = "support://tickets/1"
NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    {site}
}}
"""


@pytest.fixture
def workers():
    return 1


@pytest.fixture
def cluster(tmp_path, redis_server, workers):
    nginx, ports = program("nginx"), [free_port() for _ in range(3)]
    url = f"http://127.0.0.1:{ports[0]}/support/mcp"
    site = (ROOT / "docs/examples/nginx.conf").read_text()
    site = re.sub(r":800(\d)", lambda match: f":{ports[int(match[1])]}", site)
    (tmp_path / "nginx.conf").write_text(NGINX.format(site=site))
    with contextlib.ExitStack() as stack:
        issuer = stack.enter_context(Issuer())
        env = {
            "SUPPORT_DB": str(tmp_path / "support.db"),
            "SUPPORT_ISSUER": issuer.url,
            "TERCET_PUBLIC_URL": url,
            "TERCET_STORE": redis_server.url,
        }
        desk = ROOT / "examples/support_desk/server.py"
        instances = [serving(desk, "--workers", workers, env=env, port=port) for port in ports[1:]]
        for instance in instances:
            stack.enter_context(instance)
        command = [nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
        front = stack.enter_context(Service(command, ports[0]))
        front.url, front.instances = url, instances
        front.token = lambda name, team="billing": issuer.token(
            url, sub=name.lower(), name=name, team=team, scope="tickets:read tickets:write"
        )
        yield front
        print(front.log)  # shown if the test fails
        for instance in instances:
            instance.process.terminate()  # so that they wind down together


def served(instance):
    return instance.log.count('"method":"tools/call"')


async def read_ticket(client):
    return json.loads((await client.read_resource(TICKET))[0]["text"])


async def structured(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return result.structured_content


@pytest.mark.parametrize("era", ERAS)
async def test_the_whole_flow_works_through_a_round_robin_balancer(cluster, era):
    async with Peer(cluster.url) as stranger:
        challenge = (await stranger.post("tools/list")).headers["www-authenticate"]
        metadata = await stranger.http.get(re.search('resource_metadata="(.*?)"', challenge)[1])
        assert metadata.json()["resource"] == cluster.url

    options = {"era": era, "on_question": lambda method, params: YES}
    async with (
        Client(cluster.url, token=cluster.token("Alice"), **options) as alice,
        Client(cluster.url, token=cluster.token("Bob", "platform"), **options) as bob,
        alice.listen([TICKET]) as events,
    ):
        found = await structured(alice, "find_tickets")
        assert {ticket["id"] for ticket in found["tickets"]} == {1, 2, 3, 4}
        assert "1" in await alice.complete("triage_ticket", "ticket_id", "")
        triage = await alice.get_prompt("triage_ticket", {"ticket_id": "1"})
        assert triage["messages"][0]["content"]["resource"]["uri"] == TICKET

        # Each step is sent at least twice, so that both instances take part in it.
        for key in ("first", "second"):
            reply = {"ticket_id": 1, "body": key, "idempotency_key": key}
            sent = [await structured(alice, "reply_to_ticket", **reply) for _ in range(3)]
            assert sent == sent[:1] * 3
            assert (await asyncio.wait_for(anext(events), 60))["params"]["uri"] == TICKET
        draft = (await structured(alice, "start_draft", ticket_id=1, text="a"))["draft_id"]
        for text in "bc":
            await structured(alice, "extend_draft", draft_id=draft, text=text)
        assert (await bob.call_tool("extend_draft", {"draft_id": draft, "text": "x"})).is_error
        for _ in range(2):
            await structured(alice, "send_draft", draft_id=draft, idempotency_key="draft")
            await structured(alice, "escalate_ticket", ticket_id=1)
        assert (await structured(alice, "review_backlog"))["reviewed"] > 0
        await structured(alice, "close_ticket", ticket_id=1)

        with pytest.raises(MCPError, match="no ticket 1"):
            await read_ticket(bob)
        ticket = await read_ticket(alice)
    assert [(each["author"], each["body"]) for each in ticket["replies"]] == [
        ("Alice", "first"),
        ("Alice", "second"),
        ("Alice", "a\n\nb\n\nc"),
    ]
    assert (ticket["escalations"], ticket["status"]) == (2, "closed")
    assert all(served(instance) >= 3 for instance in cluster.instances)


async def test_a_token_near_the_limit_passes_the_balancer(cluster):
    token = cluster.token("Alice", team="x" * 11_500)
    assert len(token) > 15_000
    async with Peer(cluster.url, token) as peer:
        assert (await peer.post("tools/list")).status_code == 200


@pytest.mark.parametrize("workers", [1, 2])
async def test_a_rolling_restart_under_load_loses_no_call(cluster):
    replies, stopping = [], False

    async def work(number, era):
        # No retries anywhere, so one lost call fails the test.
        async with Peer(cluster.url, cluster.token(f"Agent{number}"), era) as peer:
            for count in itertools.count():
                body = f"{number}-{count}"
                await peer.text("reply_to_ticket", ticket_id=1, body=body, idempotency_key=body)
                replies.append(body)
                await peer.text("find_tickets")
                if stopping:
                    return

    async def takes_calls(instance):
        before = served(instance)

        async def has_taken():
            return served(instance) > before + 20

        await until(has_taken)

    async with asyncio.TaskGroup() as load:
        for number, era in enumerate(ERAS * 4):
            load.create_task(work(number, era))
        for instance in cluster.instances:
            await takes_calls(instance)
            await asyncio.to_thread(instance.stop)
            await asyncio.to_thread(instance.start)
            await takes_calls(instance)
        stopping = True

    async with Client(cluster.url, token=cluster.token("Alice"), era=MODERN) as client:
        stored = [reply["body"] for reply in (await read_ticket(client))["replies"]]
    assert sorted(stored) == sorted(replies)
