from dataclasses import dataclass
from typing import Literal

from tercet import Confirm, Context, Elicit, MCPServer

mcp = MCPServer("travel")

BOOKINGS = {"AB123"}
QUOTES: list[str] = []


@mcp.tool(confirm="Cancel booking {reference}? This cannot be undone.", destructive=True)
def cancel_booking(reference: str) -> str:
    """Cancel a booking."""
    BOOKINGS.discard(reference)
    return f"Booking {reference} is cancelled."


@dataclass
class Seat:
    cabin: Literal["economy", "business"]
    window: bool = False


def request_quote(flight: str) -> int:
    QUOTES.append(flight)
    return 240


@mcp.tool
async def book(flight: str, ctx: Context) -> str:
    """Book a seat on a flight."""
    price = await ctx.once("quote", lambda: request_quote(flight))
    seat = await ctx.elicit("Which seat would you like?", Seat)
    if seat.action != "accept":
        return "The user chose no seat, so nothing was booked."
    if not await ctx.confirm(f"Book {flight} in {seat.data.cabin} for ${price}?"):
        return "The user said no, so nothing was booked."
    BOOKINGS.add(flight)
    return f"Booked {flight}."


@mcp.tool
async def check_in(ctx: Context) -> str:
    """Check in for the next flight."""
    packed, bags = await ctx.ask_all(
        Confirm("Did you pack your bags yourself?"),
        Elicit("How many bags will you check?", int),
    )
    return f"Checked in with {bags.data} bags." if packed and bags else "Not checked in."
