"""A gateway for HTTP. MOUNTS maps each prefix to the arguments of its `Remote`."""

import json
import os

from tercet import APIKeys, MCPServer, Remote

keys = {key: key.split("-")[0] for key in os.environ.get("GATEWAY_KEYS", "").split()}
mcp = MCPServer("gateway", auth=APIKeys(keys) if keys else None)
for prefix, options in json.loads(os.environ["MOUNTS"]).items():
    mcp.mount(Remote(**options), prefix)


@mcp.tool
def own() -> str:
    """Be there whatever the upstreams do."""
    return "here"
