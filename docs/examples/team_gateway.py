from tercet import HostConfig, MCPServer

mcp = MCPServer("team")
mcp.mount(
    HostConfig(".mcp.json", lock="tercet.lock.json"),
    exclude=["everything_get-env", "git_git_reset"],
    override={
        "files_write_file": {"confirm": "Overwrite {path}?"},
        "git_*": {"arguments": {"repo_path": "."}, "timeout": 60},
        "git_git_status": {"name": "status", "read_only": True},
    },
)
