"""The manual's gateway, in front of the real git server."""

from tercet import Caller, Client
from tests.gateway.support import SHOP_FILE, about, agree, gateway
from tests.support import EXAMPLES, PATH, TERCET, example, output_of, program, serving

ANN, BOB, TEAM = (f"{name}-{'k' * 16}" for name in ("ann", "bob", "team"))


async def test_the_teams_gateway(tmp_path, monkeypatch):
    program("mcp-server-git")
    repo, store = tmp_path / "repo", {"TERCET_STORE": f"sqlite:///{tmp_path}/shop.db"}
    output_of("git", "init", repo)
    (repo / "a").touch()
    output_of("git", "add", "a", cwd=repo)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", PATH)
    output_of(*TERCET, "lock", "-o", "git.lock.json", "--", "mcp-server-git")

    with serving(SHOP_FILE, env={"KEYS": f"{TEAM} {ANN}", **store}) as tracker:
        env = {"ANN_KEY": ANN, "BOB_KEY": BOB, "REPO": str(repo), "TRACKER_TOKEN": TEAM}
        for name, value in (env | {"TRACKER_URL": tracker.url}).items():
            monkeypatch.setenv(name, value)
        with serving(EXAMPLES / "gateway.py", "--store", "sqlite:///gateway.db") as server:
            async with Client(server.url, token=ANN, on_question=agree) as client:
                assert (await about(client, "tracker_about"))["caller"] == "team"
                assert await about(client, "upstreams") == {"repo": "idle", "tracker": "up"}
                commit = {"repo_path": str(repo), "message": "First"}
                assert not (await client.call_tool("repo_git_commit", commit)).is_error
        assert "First" in output_of("git", "log", cwd=repo)

        async def exchange(audience, scopes):
            return ANN

        mcp = gateway(example("gateway")["as_each_caller"](tracker.url))
        async with Client(mcp, caller=Caller("ann", upstream=exchange)) as client:
            assert (await about(client))["caller"] == "ann"
