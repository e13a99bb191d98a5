"""A description over stdio, on FastMCP. Arguments: FILE BASE_URL [tuned]."""

import json
import sys
from pathlib import Path

import httpx2
from fastmcp import FastMCP

tuned = {"dereference_schemas": False, "validate_output": False} if sys.argv[3:] else {}
description = json.loads(Path(sys.argv[1]).read_bytes())
mcp = FastMCP.from_openapi(description, httpx2.AsyncClient(base_url=sys.argv[2]), **tuned)
mcp.run(show_banner=False)
