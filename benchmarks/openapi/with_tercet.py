"""A description over stdio, on Tercet's defaults. Arguments: FILE BASE_URL."""

import sys

from tercet import MCPServer, OpenAPI

mcp = MCPServer("api")
mcp.mount(OpenAPI(sys.argv[1], sys.argv[2]))
mcp.run()
