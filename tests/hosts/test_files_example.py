import asyncio
import base64
import os
import runpy
import subprocess
import sys

import pytest

from tercet import Client, MCPError
from tests.support import ROOT, TERCET, free_port

pytestmark = pytest.mark.skipif(os.name == "nt", reason="symlinks and named pipes")

EXAMPLE = ROOT / "examples" / "files" / "server.py"
ESCAPES = [
    "../outside/secret.txt",
    "sub/../../outside/secret.txt",
    "link.txt",
    "linked/secret.txt",
    "linked/new.txt",
    "dangling.txt",
    "loop/../link.txt",
    "../folder-too/secret.txt",
    ".env",
    "alias.txt",
    "nul\0.txt",
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder, outside = tmp_path / "folder", tmp_path / "outside"
    for each in (folder / "sub", outside, tmp_path / "folder-too"):
        each.mkdir(parents=True)
    (folder / "sub" / "café 100%.md").write_bytes("One\r\nA Needle\r\n".encode("utf-8-sig"))
    (folder / "image.png").write_bytes(b"\x89PNG\xff\x00")
    for secret in (outside / "secret.txt", tmp_path / "folder-too" / "secret.txt", folder / ".env"):
        secret.write_text("secret needle")
    links = {
        "link.txt": outside / "secret.txt",
        "linked": outside,
        "dangling.txt": outside / "absent.txt",
        "alias.txt": ".env",
        "loop": "loop",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    os.mkfifo(folder / "pipe")
    monkeypatch.setenv("FILES_ROOT", str(folder))
    return folder


def connect(confirm=True):
    answer = {"action": "accept", "content": {"confirm": confirm}}
    return Client(runpy.run_path(str(EXAMPLE))["mcp"], on_question=lambda *question: answer)


async def test_files_are_listed_searched_and_read(folder):
    uri = "files:///sub/caf%C3%A9%20100%25.md"
    async with connect() as client:
        assert {each["uri"]: each["name"] for each in await client.list_resources()} == {
            uri: "sub/café 100%.md",
            "files:///image.png": "image.png",
        }
        found = await client.call_tool("search_files", {"text": "needle"})
        match = {"uri": uri, "line": 2, "text": "A Needle"}
        assert found.structured_content == {"matches": [match], "more": False}
        assert (await client.read_resource(uri))[0]["text"] == "One\r\nA Needle\r\n"
        (image,) = await client.read_resource("files:///image.png")
        assert base64.b64decode(image["blob"]) == b"\x89PNG\xff\x00"
        assert await client.complete("files:///{+path}", "path", "su") == ["sub/café 100%.md"]


@pytest.mark.parametrize("confirm", [True, False])
async def test_a_write_happens_only_when_confirmed(folder, confirm):
    async with connect(confirm) as client:
        result = await client.call_tool("write_file", {"path": "new/plan.md", "text": "é"})
    assert result.is_error is not confirm
    assert [file.read_text("utf-8") for file in folder.glob("new/*")] == ["é"] * confirm


async def test_no_path_or_symlink_leaves_the_folder(folder, tmp_path):
    async with connect() as client:
        for path in [
            *ESCAPES,
            str(tmp_path / "outside" / "secret.txt"),
            "",
            "sub",
            "new/",
            "a" * 5000,
        ]:
            with pytest.raises(MCPError) as refusal:
                await client.read_resource(f"files:///{path}")
            assert refusal.value.code == -32602, path
            result = await client.call_tool("write_file", {"path": path, "text": "changed"})
            assert result.is_error, path
            assert "incident" not in result.text.lower(), path
        with pytest.raises(MCPError):
            await client.read_resource("files:///pipe")
    assert [file.read_text() for file in (tmp_path / "outside").iterdir()] == ["secret needle"]


@pytest.mark.parametrize("swapped", ["sub", "sub/secret.txt"])
async def test_a_link_swapped_in_after_the_check_leads_nowhere(
    folder, tmp_path, monkeypatch, swapped
):
    """The swap comes at the worst moment: straight after the path has been looked at."""
    place, outside = folder / swapped, tmp_path / swapped.replace("sub", "outside")
    (folder / "sub" / "secret.txt").write_text("harmless")
    is_link = os.path.islink

    def look_then_swap(path):
        answer = is_link(path)
        if str(path) == "/" and armed and not is_link(place):
            place.rename(tmp_path / "aside")
            place.symlink_to(outside)
        return answer

    def swap_back():
        place.unlink()
        (tmp_path / "aside").rename(place)

    armed = False
    monkeypatch.setattr(os.path, "islink", look_then_swap)
    async with connect() as client:
        armed = True
        with pytest.raises(MCPError, match="no such file"):
            await client.read_resource("files:///sub/secret.txt")
        swap_back()
        written = await client.call_tool("write_file", {"path": "sub/secret.txt", "text": "new"})
        assert written.is_error and is_link(place)
    assert [file.read_text() for file in (tmp_path / "outside").iterdir()] == ["secret needle"]


async def test_a_read_only_file_or_a_pipe_is_not_replaced_and_a_private_file_stays_so(folder):
    for name, mode in {"fixed.md": 0o444, "private.md": 0o600}.items():
        (folder / name).touch(mode)
    async with connect() as client:
        for name, refused in {"fixed.md": True, "pipe": True, "private.md": False}.items():
            result = await client.call_tool("write_file", {"path": name, "text": "new"})
            assert result.is_error is refused, name
    assert (folder / "fixed.md").read_text() == ""
    assert (folder / "private.md").stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse the name")
async def test_a_file_whose_name_is_not_text_is_left_out(folder):
    (folder / os.fsdecode(b"caf\xe9.txt")).write_text("needle")
    async with connect() as client:
        assert await client.complete("files:///{+path}", "path", "ca") == []
        assert len(await client.list_resources()) == 2


async def test_a_match_far_along_a_line_is_shown(folder):
    (folder / "long.txt").write_text("hay " * 500 + "thimble" + " hay" * 500)
    async with connect() as client:
        assert "thimble" in (await client.call_tool("search_files", {"text": "thimble"})).text


async def test_a_subscriber_hears_when_another_program_changes_a_file(folder):
    for name in "a", "m", "t", "z":  # the watcher may know the folder by any of its names
        (folder / name).symlink_to("sub")
    uri = "files:///sub/caf%C3%A9%20100%25.md"
    async with connect() as client, client.listen(resources=[uri]) as events:
        (folder / "sub" / "café 100%.md").write_text("changed")
        event = await asyncio.wait_for(anext(aiter(events)), 60)
    assert event["params"]["uri"] == uri


def test_it_refuses_to_be_served_over_http(folder):
    command = [*TERCET, "run", EXAMPLE, "--http", "--port", str(free_port())]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert refused.returncode == 2
    assert "local_only" in refused.stderr
