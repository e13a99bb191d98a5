"""The conformance server behind a gateway."""

import sys
from pathlib import Path

from tercet import MCPServer, Remote

mcp = MCPServer("gateway")
mcp.mount(Remote([sys.executable, "-m", "tercet", "run", Path(__file__).with_name("server.py")]))
