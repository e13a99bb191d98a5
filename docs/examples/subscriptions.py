from tercet import Client, Context, MCPServer

mcp = MCPServer("builds")

STATUS = {"main": "passing"}


@mcp.resource("builds://branches/{branch}")
def build(branch: str) -> str:
    """The state of a branch's latest build."""
    return STATUS.get(branch, "never built")


@mcp.tool
async def rebuild(branch: str, ctx: Context) -> str:
    """Start a build of a branch."""
    STATUS[branch] = "running"
    await ctx.notify_resource_updated(f"builds://branches/{branch}")
    return "Started."


async def on_build_finished(branch: str, status: str) -> None:
    STATUS[branch] = status
    await mcp.notify_resource_updated(f"builds://branches/{branch}")


async def wait_until_passing(client: Client, uri: str) -> None:
    while True:
        async with client.listen([uri]) as events:
            while (await client.read_resource(uri))[0]["text"] != "passing":
                if await anext(events, None) is None:
                    break  # the stream has ended: listen again, and read again
            else:
                return
