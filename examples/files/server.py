"""A folder of your own files: to read, to watch, to search and, once you confirm, to write.

    tercet install claude-code examples/files/server.py --env FILES_ROOT=/path/to/folder

No path or symlink leads out of the folder. Names that start with a dot stay hidden, since .env
holds secrets, and whoever can write to .git can run code. That holds even while another
program swaps a folder for a link, except on Windows, which cannot open relative to a folder.
"""

import asyncio
import contextlib
import io
import os
import stat
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated
from urllib.parse import quote
from uuid import uuid4

from msgspec import Meta
from watchfiles import awatch

from tercet import MCPServer, ResourceLink, ResourceNotFoundError, ToolError

ROOT = Path(os.environ.get("FILES_ROOT") or Path(__file__).with_name("notes"))
ROOT = ROOT.expanduser().resolve()
if not ROOT.is_dir():
    raise SystemExit(f"{ROOT} is not a folder. Set FILES_ROOT to the absolute path of one.")
MAX_BYTES = 1_000_000
NOT_A_FILE = "That is not a file in the folder. Give a relative path, not a hidden one."
ROOT_FD = None if os.name == "nt" else os.open(ROOT, os.O_RDONLY | os.O_DIRECTORY)


def inside(path: str | Path) -> Path | None:
    """Where a path really leads, if that is in the folder and not hidden."""
    try:
        (ROOT / path).relative_to(ROOT)  # first, since to resolve //host/share is to connect to it
        real = (ROOT / path).resolve()
        parts = real.relative_to(ROOT).parts
        os.fspath(real).encode()  # a name that is not text has no URI
    except (OSError, RuntimeError, ValueError):
        return None
    # Resolving gives up at a loop of links, and leaves the rest of the path as it was.
    if any(os.path.islink(each) for each in (real, *real.parents)):
        return None
    return None if any(part.startswith(".") for part in parts) else real


@contextlib.contextmanager
def held(real: Path, create: bool = False) -> Iterator[tuple[int | None, Path]]:
    """A file's folder, held open, and its name there.

    A folder may become a link after `inside` has looked. So each is opened from the one above,
    and none through a link.
    """
    if ROOT_FD is None:
        if create:
            real.parent.mkdir(parents=True, exist_ok=True)
        yield None, real
        return
    *folders, name = real.relative_to(ROOT).parts or ["."]
    with contextlib.ExitStack() as stack:
        folder = ROOT_FD
        for each in folders:
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(each, dir_fd=folder)
            folder = os.open(each, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            stack.callback(os.close, folder)
        yield folder, Path(name)


def opener(folder: int | None, mode: int = 0o666) -> Callable[[str, int], int]:
    """For `open`: it follows no link, and does not wait on a pipe."""
    careful = 0 if folder is None else os.O_NOFOLLOW | os.O_NONBLOCK
    return lambda name, flags: os.open(name, flags | careful, mode, dir_fd=folder)


def read(real: Path, size: int = MAX_BYTES) -> bytes | None:
    """None unless it is an ordinary file of up to 1 MB that may be read."""
    with contextlib.suppress(OSError), held(real) as (folder, name):
        found = os.lstat(name, dir_fd=folder)
        if stat.S_ISREG(found.st_mode) and found.st_size <= MAX_BYTES:
            with open(name, "rb", opener=opener(folder)) as file:
                return file.read(size)
    return None


def name_of(file: Path) -> str:
    return file.relative_to(ROOT).as_posix()


def uri_of(file: Path) -> str:
    return "files:///" + quote(name_of(file))


def files() -> Iterator[Path]:
    for folder, folders, names in os.walk(ROOT):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for file in (Path(folder, name) for name in sorted(names)):
            if inside(file) == file and read(file, 0) is not None:
                yield file


@contextlib.asynccontextmanager
async def watch(server: MCPServer) -> AsyncIterator[None]:
    stop = asyncio.Event()

    async def announce_changes() -> None:
        async for changes in awatch(
            ROOT, watch_filter=None, stop_event=stop, ignore_permission_denied=True
        ):
            # A change in a folder that a link leads to may be reported under the link's name.
            for file in filter(None, {inside(path) for _, path in changes}):
                await server.notify_resource_updated(uri_of(file))

    watcher = asyncio.create_task(announce_changes())
    try:
        yield
    finally:
        stop.set()
        await watcher


mcp = MCPServer(
    "files",
    version="1.0.0",
    title="Local files",
    instructions=(
        "One folder of the user's files. Find text with search_files, and read a whole file at "
        "files:///{path}. Paths are relative to the folder."
    ),
    lifespan=watch,
    local_only=True,
)


def first_files() -> list[ResourceLink]:
    return [ResourceLink(uri_of(file), name_of(file)) for file in islice(files(), 50)]


@mcp.resource("files:///{+path}", title="File", listed=first_files)
def file(path: str) -> str | bytes:
    """The contents of a file in the folder. Subscribe to hear when it changes."""
    real = inside(path)
    if not real or (data := read(real)) is None:
        raise ResourceNotFoundError("The folder has no such file of up to 1 MB that you may read.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data


@mcp.completion("files:///{+path}", "path")
def paths(value: str) -> list[str]:
    return list(islice((name for name in map(name_of, files()) if name.startswith(value)), 100))


@dataclass
class Match:
    uri: str
    line: int
    text: str


@dataclass
class Matches:
    matches: list[Match]
    more: Annotated[bool, "Whether the limit cut the search short."]


def lines_with(text: str) -> Iterator[Match]:
    for file in files():
        contents = (read(file) or b"").decode("utf-8-sig", errors="replace")
        for number, line in enumerate(io.StringIO(contents, newline=None), start=1):
            if (at := line.casefold().find(text.casefold())) >= 0:
                start = max(at - 100, 0) if len(line) > 300 else 0
                yield Match(uri_of(file), number, line[start : start + 300].strip())


@mcp.tool(read_only=True, open_world=False)
def search_files(
    text: Annotated[str, Meta(min_length=1)], limit: Annotated[int, Meta(ge=1, le=200)] = 50
) -> Matches:
    """Find the lines that contain some text, in the folder's UTF-8 files of up to 1 MB.

    Args:
        text: The text to find, in any case. It is not a pattern.
        limit: The most lines to return.
    """
    found = list(islice(lines_with(text), limit + 1))
    return Matches(found[:limit], more=len(found) > limit)


def replace(folder: int | None, name: Path, data: bytes) -> None:
    """In one step, so that a failure leaves the old file whole."""
    try:
        mode = os.lstat(name, dir_fd=folder).st_mode
    except FileNotFoundError:
        mode = None
    if mode and not stat.S_ISREG(mode):
        raise ToolError(NOT_A_FILE)
    if mode and not mode & stat.S_IWUSR:
        raise ToolError("That file is read-only.")
    draft = name.with_name(f".{uuid4().hex}")
    try:
        with open(draft, "xb", opener=opener(folder, 0o600 if mode else 0o666)) as file:
            if mode and folder is not None:
                os.fchmod(file.fileno(), stat.S_IMODE(mode))
            file.write(data)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)


@mcp.tool(
    confirm="Write {path}, replacing whatever it holds now?",
    destructive=True,
    idempotent=True,
    open_world=False,
)
def write_file(path: str, text: Annotated[str, Meta(max_length=MAX_BYTES // 4)]) -> str:
    """Create a text file in the folder, or replace all that one holds, once the user confirms.

    Args:
        path: Where the file goes, relative to the folder, such as "drafts/plan.md".
        text: The file's whole new contents.
    """
    real = inside(path)
    if not real or path.endswith("/"):
        raise ToolError(NOT_A_FILE)
    try:
        with held(real, create=True) as (folder, name):
            replace(folder, name, text.encode())
    except OSError as error:
        raise ToolError(f"The file could not be written: {error.strerror}.") from None
    return f"Wrote {uri_of(real)}."


if __name__ == "__main__":
    mcp.run()
