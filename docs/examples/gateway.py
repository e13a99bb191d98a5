"""A team's gateway: a git server, a hosted tracker and one tool of its own, behind one URL."""

import os

from tercet import APIKeys, MCPServer, Remote

mcp = MCPServer("team", auth=APIKeys({os.environ["ANN_KEY"]: "ann", os.environ["BOB_KEY"]: "bob"}))

git = Remote(["mcp-server-git", "--repository", os.environ["REPO"]], lock="git.lock.json")
mcp.mount(git, prefix="repo", override={"git_commit": {"confirm": "Commit: {message}?"}})

tracker = Remote(os.environ["TRACKER_URL"], token=os.environ["TRACKER_TOKEN"], shared=True)
mcp.mount(tracker, prefix="tracker")


@mcp.tool(read_only=True)
def upstreams() -> dict[str, str]:
    """Say which of the servers behind this one are up."""
    return {each.name: each.health().state for each in (git, tracker)}


def as_each_caller(url):
    return Remote(url, token=lambda ctx: ctx.upstream_token())
