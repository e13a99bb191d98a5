import json
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

from tercet.hosts.installation import sparse_environment
from tests.hosts.conftest import tercet, tercet_process
from tests.support import TERCET, output_of


def test_a_new_project_passes_its_test_installs_and_answers(monkeypatch, home):
    tercet_process("new", "Mon Café")
    monkeypatch.chdir("Mon Café")
    assert "1 passed" in output_of(sys.executable, "-m", "pytest", "--disable-plugin-autoload")
    tercet_process("check", "server.py", "--strict")
    tercet_process("install", "claude-code", "server.py")
    entry = json.loads(Path(".mcp.json").read_bytes())["mcpServers"]["mon-cafe"]
    call = [*TERCET, "call", "count_words", "text=un deux trois", "--json", "--"]
    env = sparse_environment() | entry["env"]
    answer = output_of(*call, entry["command"], *entry["args"], env=env, cwd=home)
    assert json.loads(answer)["structuredContent"] == {"result": 3}


@pytest.mark.parametrize(
    ("origin", "requirement"),
    [
        ({"url": "file:///a%20b/t.whl", "archive_info": {}}, "tercet @ file:///a%20b/t.whl"),
        ({"url": "file:///a%20b", "dir_info": {"editable": True}}, "tercet @ file:///a%20b"),
        (
            {"url": "https://example.com/t.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            "tercet @ git+https://example.com/t.git@abc",
        ),
        (None, f"tercet=={metadata.version('tercet')}"),
    ],
)
def test_the_project_depends_on_tercet_as_this_copy_was_installed(
    origin, requirement, tmp_path, monkeypatch
):
    record = tmp_path / "tercet-0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: tercet\nVersion: {metadata.version('tercet')}\n")
    if origin:
        (record / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    tercet("new", "demo")
    project = tomllib.loads(Path("demo/pyproject.toml").read_text())
    assert project["project"]["dependencies"] == [requirement]
    if "editable" in str(origin):
        assert Path(project["tool"]["uv"]["sources"]["tercet"]["path"]) == Path("/a b")


@pytest.mark.parametrize(
    ("folder", "name"), [(".", "cafe"), ("tercet", "tercet-server"), ("日本", "my-server")]
)
def test_any_folder_gets_a_name_that_hosts_and_installers_take(folder, name):
    assert json.loads(tercet("new", folder, "--json").stdout)["name"] == name


def test_no_file_is_ever_replaced(server):
    before = server.read_text()
    assert "server.py" in tercet("new", ".", status=2).stderr
    assert [file.read_text() for file in Path.cwd().iterdir()] == [before]
