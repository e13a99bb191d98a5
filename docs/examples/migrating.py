from tercet import Context, MCPServer

mcp = MCPServer("bookings")
held: list[str] = []
booked: list[str] = []


def hold_seat(flight: str) -> int:
    held.append(flight)
    return len(held)


@mcp.tool
async def book_flight(flight: str, ctx: Context) -> str:
    """Hold a seat on a flight, and book it if the user agrees."""
    seat = hold_seat(flight)
    if not await ctx.confirm(f"Book seat {seat} on {flight}?"):
        return "Not booked."
    booked.append(flight)
    return f"Booked seat {seat}."
