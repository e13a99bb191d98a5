import json
import logging
import runpy
import subprocess
import sys

import httpx2
import pytest
from opentelemetry import baggage, metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tercet import Caller, Client, MCPError, MCPServer
from tests.auth.wire import ERAS, Peer, envelope
from tests.operations.plants import PLANT, plant
from tests.support import ROOT, eventually

SECRET = "hunter2"
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with plant(tmp_path_factory.mktemp("logs")) as server:
        yield server


def lines_of(server, caller):
    entries = [json.loads(line) for line in server.log.splitlines() if line.startswith("{")]
    return [entry for entry in entries if entry["caller"] == caller and entry["name"]]


@pytest.mark.parametrize("era", ERAS)
async def test_each_call_is_one_line_with_no_argument_in_it(server, era):
    given = {"secret": SECRET}
    async with Peer(server.url, era, era) as peer:
        await peer.call("measure", value=SECRET)
        await peer.call("decline", **given)
        crashed = await peer.call("crash", **given)
        await peer.ask("tools/call", {"name": SECRET})
        await peer.ask(SECRET, {})
        await peer.result("prompts/get", {"name": "inspection", "arguments": given})
        await peer.result("resources/read", {"uri": f"plant://gauges/{SECRET}"})
        await peer.ask("resources/read", {"uri": f"plant://gauges/missing-{SECRET}"})
    lines = lines_of(server, era)
    assert [(line["method"], line["name"], line["outcome"]) for line in lines] == [
        ("tools/call", "measure", "ok"),
        ("tools/call", "decline", "tool_error"),
        ("tools/call", "crash", "tool_error"),
        ("prompts/get", "inspection", "ok"),
        ("resources/read", "plant://gauges/{name}", "ok"),
        ("resources/read", "plant://gauges/{name}", "error"),
    ]
    assert lines[2]["incident"] in crashed["content"][0]["text"]
    assert set(lines[0]) == {"time", "server", "caller", "method", "name", "outcome", "duration_ms"}
    assert SECRET not in server.log


async def test_questions_refusals_and_cancellations_have_outcomes_of_their_own(server):
    async with Peer(server.url, "varied") as peer:
        await peer.call("vent", secret="valve")
        for _ in range(6):
            await peer.post("tools/call", {"name": "scarce"})
        hold = {"name": "hold", "_meta": {"progressToken": 1}}
        async with peer.stream(peer.request("tools/call", hold)):
            pass
    eventually(lambda: len(lines_of(server, "varied")) == 8)
    outcomes = [(line["outcome"], line.get("code")) for line in lines_of(server, "varied")]
    assert outcomes[0] == ("input_required", None)
    assert outcomes[-2:] == [("refused", 429), ("cancelled", None)]


async def test_without_auth_calls_are_not_logged(tmp_path):
    with plant(tmp_path, env={"PLANT_OPEN": "1"}) as server:
        async with Peer(server.url) as peer:
            await peer.text("measure")
        assert "measure" not in server.log


def logging_server():
    mcp = MCPServer("logged", log_calls=True)
    mcp.tool(name="greet")(lambda: "Hello")
    return mcp


async def test_lines_go_to_the_programs_own_handlers_and_names_stay_text(caplog, capsys):
    name = 'eve"\n\x1b[2J\x9b\u2028é'
    async with Client(logging_server(), caller=Caller(name)) as client:
        await client.call_tool("greet")
    line = caplog.records[-1]
    assert (line.name, line.levelno) == ("tercet.calls", logging.INFO)
    assert line.message.isascii()
    assert line.message.isprintable()
    assert json.loads(line.message)["caller"] == name
    assert capsys.readouterr().err == ""


async def test_a_line_tells_apart_callers_of_the_same_name_and_names_a_forbidden_tool(caplog):
    mcp, issuer = logging_server(), "https://login.example.com#client"
    mcp.tool(name="purge", scopes=["admin"])(lambda: "Purged")
    async with Client(mcp, caller=Caller("alice", issuer=issuer)) as client:
        with pytest.raises(MCPError):
            await client.call_tool("purge")
    line = json.loads(caplog.messages[-1])
    assert (line["issuer"], line["name"], line["code"]) == (issuer, "purge", 403)


async def test_the_loggers_level_turns_the_lines_off(caplog):
    caplog.set_level(logging.WARNING, "tercet.calls")
    caplog.handler.setLevel(logging.DEBUG)
    async with Client(logging_server()) as client:
        await client.call_tool("greet")
    assert [record for record in caplog.records if record.name == "tercet.calls"] == []


@pytest.fixture
def exported(monkeypatch):
    """What the real SDK exports. Its global providers can be set only once, so they are left be."""
    spans, reader = InMemorySpanExporter(), InMemoryMetricReader()
    tracers = TracerProvider(shutdown_on_exit=False)
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    meters = MeterProvider([reader], shutdown_on_exit=False)
    monkeypatch.setattr(trace, "get_tracer", tracers.get_tracer)
    monkeypatch.setattr(metrics, "get_meter", meters.get_meter)
    return spans, reader


def fresh_plant():
    return runpy.run_path(str(PLANT))["mcp"]


@pytest.mark.parametrize("era", ERAS)
async def test_a_span_continues_the_clients_trace_and_parents_the_handlers_own(exported, era):
    mcp = MCPServer("traced")

    @mcp.tool
    def work() -> str:
        with trace.get_tracer("author").start_as_current_span("query"):
            return baggage.get_baggage("a")

    meta = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "vendor=1", "baggage": "a=b"}
    async with Client(mcp, era=era) as client:
        result = await client.request("tools/call", {"name": "work", "_meta": meta})
    assert result["content"][0]["text"] == "b"
    inner, span = exported[0].get_finished_spans()[-2:]
    assert (span.name, span.kind) == ("tools/call work", trace.SpanKind.SERVER)
    assert (span.context.trace_id, span.parent.span_id) == (int(TRACE, 16), int(PARENT, 16))
    assert span.context.trace_state["vendor"] == "1"
    assert inner.parent.span_id == span.context.span_id
    attributes = dict(span.attributes)
    assert attributes.pop("jsonrpc.request.id")
    assert attributes == {
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": era,
        "network.transport": "pipe",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "work",
    }


@pytest.mark.parametrize("traceparent", ["nonsense", 5, {"a": 1}, f"00-{'0' * 32}-{PARENT}-01"])
async def test_a_broken_traceparent_starts_a_new_trace(exported, traceparent):
    async with Client(fresh_plant()) as client:
        params = {"name": "measure", "_meta": {"traceparent": traceparent}}
        assert not (await client.request("tools/call", params)).get("isError")
    assert exported[0].get_finished_spans()[-1].parent is None


@pytest.mark.parametrize("traceparent", [None, f"00-{TRACE}-{PARENT}-01"])
async def test_the_span_around_a_request_is_its_parent_or_else_a_link(exported, traceparent):
    with trace.get_tracer("host").start_as_current_span("around") as around:
        async with Client(fresh_plant()) as client:
            params = {"name": "measure", "_meta": {"traceparent": traceparent}}
            await client.request("tools/call", params)
    span, around = exported[0].get_finished_spans()[-2], around.get_span_context()
    assert (span.parent == around) == (traceparent is None)
    assert [link.context for link in span.links] == ([around] if traceparent else [])


async def test_tracing_fails_no_call_for_what_its_meta_holds(exported):
    headers, message = envelope("tools/call", {"name": "greet", "_meta": {"size": "HUGE"}})
    body = json.dumps(message).replace('"HUGE"', "1e999")
    transport = httpx2.ASGITransport(logging_server().asgi_app())
    async with httpx2.AsyncClient(transport=transport) as http:
        response = await http.post("http://localhost/mcp", content=body, headers=headers)
    assert response.json()["result"]["content"][0]["text"] == "Hello"


async def test_failures_are_marked_on_spans_without_their_text(exported):
    async with Client(fresh_plant()) as client:
        exported[0].clear()
        await client.call_tool("decline", {"secret": SECRET})
        crashed = await client.call_tool("crash", {"secret": SECRET})
        await client.get_prompt("inspection", {"secret": SECRET})
        with pytest.raises(MCPError):
            await client.read_resource("plant://gauges/missing")
    spans = exported[0].get_finished_spans()
    assert [(s.name, s.status.is_ok, s.attributes.get("error.type")) for s in spans] == [
        ("tools/call decline", False, "tool_error"),
        ("tools/call crash", False, "tool_error"),
        ("prompts/get inspection", True, None),
        ("resources/read", True, None),
    ]
    assert spans[3].attributes["rpc.status_code"] == "-32602"
    assert spans[1].attributes["tercet.incident"] in crashed.text
    assert spans[3].attributes["mcp.resource.uri"] == "plant://gauges/missing"
    assert SECRET not in "".join(span.to_json() for span in spans)


async def test_durations_are_a_histogram_whose_series_a_client_cannot_multiply(exported):
    async with Client(fresh_plant()) as client:
        for n in range(5):
            await client.call_tool("measure")
            await client.read_resource(f"plant://gauges/{n}")
            for method, params in [
                ("tools/call", {"name": f"unknown_{n}"}),
                (f"unknown/{n}", {}),
                (f"unknown/{n}", {"_meta": {"io.modelcontextprotocol/logLevel": "loud"}}),
            ]:
                with pytest.raises(MCPError):
                    await client.request(method, params)
    [metric] = exported[1].get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    assert (metric.name, metric.unit) == ("mcp.server.operation.duration", "s")
    series = [
        (point.attributes["mcp.method.name"], point.attributes.get("gen_ai.tool.name"), point.count)
        for point in metric.data.data_points
    ]
    assert series == [
        ("server/discover", None, 1),
        ("tools/call", "measure", 5),
        ("resources/read", None, 5),
        ("tools/call", None, 5),
        ("_OTHER", None, 5),
        ("_OTHER", None, 5),
    ]
    assert metric.data.data_points[0].explicit_bounds[::13] == (0.01, 300)


def test_a_program_that_does_not_use_opentelemetry_does_not_load_it():
    code = f"""
import asyncio, runpy, sys
from tercet import Client
async def main():
    async with Client(runpy.run_path({str(PLANT)!r})["mcp"]) as client:
        await client.call_tool("measure")
asyncio.run(main())
print("opentelemetry" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


async def test_the_documented_set_up_exports_a_span_and_a_log_line():
    logged = []
    command = [sys.executable, ROOT / "docs/examples/observability.py"]
    async with Client(command, on_stderr=logged.append) as client:
        assert (await client.call_tool("add", {"a": 1, "b": 2})).text == "3"
    assert any('"name": "tools/call add"' in line for line in logged)
    assert any(line.startswith("tercet.calls {") and '"name":"add"' in line for line in logged)
