import pytest

from tercet import Client
from tercet.cli.loading import load
from tests.examples.nws import weather_service
from tests.support import ROOT


@pytest.fixture
def service():
    with weather_service() as service:
        yield service


@pytest.fixture
def call(service, monkeypatch):
    monkeypatch.setenv("NWS_BASE_URL", service.url)
    monkeypatch.setenv("NWS_USER_AGENT", "(example.com, me@example.com)")

    async def call(tool, **arguments):
        async with Client(load(str(ROOT / "examples/weather/server.py"))) as client:
            return await client.call_tool(tool, arguments)

    return call


async def test_alerts_are_plain_text_and_the_service_is_told_who_asks(call, service):
    assert (await call("get_alerts", state="ca")).text == (
        "High Wind Warning (Severe) for Kern\nGusts to 70 mph.\nStay indoors.\n\n"
        "Dust Advisory (Severe) for Kern\nGusts to 70 mph."
    )
    assert service.user_agents == ["(example.com, me@example.com)"]


@pytest.mark.parametrize("state", ["VT", "MD"])
async def test_no_alerts_or_only_test_messages_is_said_and_is_no_error(call, state):
    result = await call("get_alerts", state=state)
    assert (result.is_error, result.text) == (False, f"No alerts are in force in {state}.")


@pytest.mark.parametrize("state", ["California", "..", "C/", "CA\n"])
async def test_a_state_that_is_no_code_never_reaches_the_service(call, service, state):
    result = await call("get_alerts", state=state)
    assert result.is_error
    assert "state" in result.text
    assert not service.user_agents


async def test_a_forecast_is_found_from_a_point_rounded_to_four_decimals(call):
    assert (await call("get_forecast", latitude=38.889412, longitude=-77.035237)).text == (
        "Tonight: Clear, with a low around 41.\nSunday: Sunny, with a high near 60."
    )


@pytest.mark.parametrize(
    ("tool", "arguments", "reason"),
    [
        ("get_forecast", {"latitude": 48.8584, "longitude": 2.2945}, "404: Unable to provide"),
        ("get_forecast", {"latitude": 36, "longitude": -74}, "no forecast for that point"),
        ("get_alerts", {"state": "TX"}, "NWS_USER_AGENT"),
        ("get_alerts", {"state": "NY"}, "500: Unexpected Problem"),
        ("get_alerts", {"state": "NJ"}, "503: Service Unavailable"),
        ("get_alerts", {"state": "OH"}, "200: It sent no data"),
        ("get_alerts", {"state": "FL"}, "did not answer"),
    ],
)
async def test_a_failure_of_the_service_reaches_the_model_with_its_reason(
    call, tool, arguments, reason
):
    result = await call(tool, **arguments)
    assert result.is_error
    assert reason in result.text
