"""A FastAPI service as an MCP server, with its tools behind a search and long results in pages.

    tercet call examples/library/server.py search_tools query="lend a book"

It needs FastAPI. The service runs in this process, and forgets its loans when that ends.
"""

from service import app

from tercet import MCPServer, OpenAPI, ResultPages, ToolSearch

mcp = MCPServer(
    "library",
    instructions="A lending library's books and loans. Find its tools with search_tools.",
    extensions=[ToolSearch(), ResultPages()],
)
mcp.mount(OpenAPI(app))

if __name__ == "__main__":
    mcp.run()
