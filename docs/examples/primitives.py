from tercet import MCPServer, ResourceNotFoundError, ResourceRef

mcp = MCPServer("runbooks", resources_as_tools=True)

RUNBOOKS = {"database": "Fail over to the replica, then page the owner."}


@mcp.tool(read_only=True)
def search_runbooks(text: str) -> list[str]:
    """Find the runbooks that mention some text, and return their URIs.

    Args:
        text: A symptom or a remedy, such as "replica".
    """
    return [f"runbooks://pages/{name}" for name, body in RUNBOOKS.items() if text in body]


@mcp.resource("runbooks://pages/{service}", mime_type="text/markdown")
def runbook(service: str) -> str:
    """What to do when one service fails."""
    if service not in RUNBOOKS:
        raise ResourceNotFoundError(f"There is no runbook for {service}.")
    return RUNBOOKS[service]


@mcp.prompt
def start_incident(service: str) -> list[ResourceRef | str]:
    """Work through an outage, step by step.

    Args:
        service: The service that is down.
    """
    return [ResourceRef(f"runbooks://pages/{service}"), "Take me through this, one step at a time."]
