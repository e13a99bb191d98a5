"""Writing a project, migrating it, and running it."""

import json
import subprocess
import sys
from contextlib import contextmanager
from textwrap import dedent

import httpx2
from click.testing import CliRunner

from tercet import Client
from tercet.cli.commands import tercet
from tests.support import eventually


def write(folder, **files):
    """`shop__server` is shop/server.py, and `shop__init` is shop/__init__.py."""
    for name, source in files.items():
        path = folder.joinpath(*name.split("__"))
        path = path.with_name("__init__.py" if path.name == "init" else f"{path.name}.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source if isinstance(source, bytes) else dedent(source).lstrip().encode())


def migrate(path, *options):
    return CliRunner().invoke(tercet, ["migrate", str(path), *options], catch_exceptions=False)


def move(path):
    """Migrate in place, check that a second run changes nothing, and return the first's report."""
    done = migrate(path, "--write", "--json")
    report = json.loads(done.stdout)
    assert done.exit_code == (1 if report["problems"] else 0)
    assert json.loads(migrate(path, "--write", "--json").stdout)["changed"] == []
    return report


def moved(folder, source):
    """One file's source after a migration that leaves nothing to do by hand."""
    write(folder, server=source)
    assert move(folder)["problems"] == []
    return (folder / "server.py").read_text("utf-8")


def loaded(folder, source):
    names = {"__name__": "server"}
    exec(moved(folder, source), names)
    return names


def started(folder, *words, **options):
    return Client(
        [sys.executable, *(words or [folder / "server.py"])],
        env={"FASTMCP_CHECK_FOR_UPDATES": "off", "PYTHONPATH": str(folder)},
        on_stderr=lambda line: None,
        **options,
    )


@contextmanager
def serving(folder, port):
    def answers():
        try:
            return httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False)
        except httpx2.TransportError:
            assert process.poll() is None

    command = [sys.executable, "-W", "ignore", folder / "server.py"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield eventually(answers)
        finally:
            process.kill()
