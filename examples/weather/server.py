"""Weather alerts and forecasts from the US National Weather Service.

    tercet call examples/weather/server.py get_alerts state=CA

The service asks each application to identify itself: set NWS_USER_AGENT to a name and a contact
address. NWS_BASE_URL points the server at another copy of the API.
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

import httpx2
from msgspec import Meta

from tercet import Context, MCPServer, ToolError

BASE_URL = os.environ.get("NWS_BASE_URL", "https://api.weather.gov")
HEADERS = {
    "User-Agent": os.environ.get("NWS_USER_AGENT", "tercet-weather-example/1.0"),
    "Accept": "application/geo+json",
}
REFUSED = (
    "If this is its rate limit, a try in a few seconds will work. If not, it has blocked this "
    "application, and the user must set NWS_USER_AGENT to a name and a contact address."
)


@asynccontextmanager
async def lifespan(server: MCPServer) -> AsyncIterator[httpx2.AsyncClient]:
    async with httpx2.AsyncClient(
        base_url=BASE_URL, headers=HEADERS, follow_redirects=True, timeout=20
    ) as client:
        yield client


mcp = MCPServer(
    "weather",
    version="1.0.0",
    instructions="Official weather alerts and forecasts, for the United States only.",
    lifespan=lifespan,
)


async def fetch(ctx: Context, url: str) -> Any:
    try:
        response = await ctx.lifespan.get(url)
    except httpx2.RequestError as error:
        raise ToolError("The weather service did not answer. Try again shortly.") from error
    try:
        body = response.json()
    except ValueError:  # a page from a proxy in front of the API
        body = None
    if not isinstance(body, dict):
        reason = REFUSED if response.status_code == 403 else "It sent no data. Try again shortly."
    elif response.is_success:
        return body
    else:
        reason = body.get("detail") or body.get("title") or response.reason_phrase
    raise ToolError(f"The weather service answered {response.status_code}: {reason}")


@mcp.tool(read_only=True, open_world=True)
async def get_alerts(
    state: Annotated[str, Meta(pattern="^[A-Za-z]{2}$", max_length=2)], ctx: Context
) -> str:
    """List the weather warnings, watches and advisories now in force in a US state or territory.

    Args:
        state: Its two-letter postal code, such as CA or PR.
    """
    active = await fetch(ctx, f"/alerts/active/area/{state.upper()}")
    alerts = [feature["properties"] for feature in active["features"]]
    reports = [
        f"{alert['event']} ({alert['severity']}) for {alert['areaDesc']}\n"
        + "\n".join(filter(None, [alert.get("description"), alert.get("instruction")]))
        for alert in alerts
        if alert.get("status") not in ("Test", "Exercise", "System", "Draft")
    ]
    return "\n\n".join(reports) or f"No alerts are in force in {state.upper()}."


@mcp.tool(read_only=True, open_world=True)
async def get_forecast(
    latitude: Annotated[float, Meta(ge=-90, le=90)],
    longitude: Annotated[float, Meta(ge=-180, le=180)],
    ctx: Context,
) -> str:
    """Get the forecast for each day and night of the coming week, at a place in the US.

    Args:
        latitude: Degrees north, such as 38.8894.
        longitude: Degrees east, so negative in most of the US, such as -77.0352.
    """
    point = await fetch(ctx, f"/points/{latitude:.4f},{longitude:.4f}")  # it takes four decimals
    if not (url := point["properties"].get("forecast")):
        raise ToolError("The weather service has no forecast for that point. Try one on land.")
    periods = (await fetch(ctx, url))["properties"]["periods"]
    return "\n".join(f"{period['name']}: {period['detailedForecast']}" for period in periods)


if __name__ == "__main__":
    mcp.run()
