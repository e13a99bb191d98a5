"""A server in a package runs when it is named by its file."""

import json
import subprocess
import sys

import pytest

from tercet import Client
from tests.commands.running import tercet
from tests.support import serving

SERVER = """
from tercet import MCPServer
mcp = MCPServer("shop")
print("loaded")
{top}

@mcp.tool(read_only=True)
def price() -> str:
    "Quote what one item costs."
    {inside}
    return PRICE
"""
PRICES = {"shop/prices.py": "PRICE = 'five'"}
PACKAGE = {"shop/__init__.py": "", **PRICES}
EXTRA = "from {} import mcp\nPRICE = 'five'\nmcp.tool('extra')(lambda: 'more')"


def server(top="", inside=""):
    return SERVER.format(top=top, inside=inside)


def write(folder, files):
    """Returns the last file, which is the target."""
    for name, text in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return path


RELATIVE = server("from .prices import PRICE")
LAYOUTS = {
    "package": PACKAGE | {"shop/server.py": RELATIVE},
    "no __init__": PRICES | {"shop/server.py": RELATIVE},
    "in a handler": PRICES | {"shop/server.py": server(inside="from .prices import PRICE")},
    "two levels": PRICES | {"shop/api/server.py": server("from ..prices import PRICE")},
    "through a sibling": PACKAGE
    | {"shop/api/prices.py": "from ..prices import PRICE", "shop/api/server.py": RELATIVE},
    "by its name": PACKAGE | {"shop/server.py": server("from shop.prices import PRICE")},
    "by __package__": PACKAGE
    | {"shop/server.py": server("PRICE = __import__(__package__ + '.prices').prices.PRICE")},
    "exported": PRICES
    | {"shop/__init__.py": "from .server import mcp", "shop/server.py": RELATIVE},
    "__init__": PRICES | {"shop/__init__.py": RELATIVE},
    "__main__": PACKAGE | {"shop/__main__.py": RELATIVE + "if __name__ == '__main__': 1 / 0"},
    "named as its package": PACKAGE | {"shop/shop.py": RELATIVE},
    "with a module named as a library": PACKAGE
    | {"shop/csv.py": "1 / 0", "shop/server.py": RELATIVE + "import csv"},
    "dot": {
        "shop.v2/__init__.py": "PRICE = 'five'",
        "shop.v2/server.py": server("from . import PRICE"),
    },
    "hyphen": {"my-shop/prices.py": "PRICE = 'five'", "my-shop/server.py": RELATIVE},
    **{
        f"folder named {name}": {
            f"{name}/prices.py": "PRICE = 'five'",
            f"{name}/server.py": f"{RELATIVE}from {name} import {member}",
        }
        for name, member in {"email": "utils", "click": "echo"}.items()
    },
    "a script beside an __init__": PRICES
    | {"shop/__init__.py": "1 / 0", "shop/server.py": server("from prices import PRICE")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_in_a_package_is_served_from_any_folder_and_loaded_once(tmp_path, layout):
    done = tercet("call", write(tmp_path / "src", LAYOUTS[layout]), "price", cwd=tmp_path)
    assert (done.stdout.strip(), done.stderr.count("loaded")) == ("five", 1)


@pytest.mark.parametrize("spelling", [".server", "shop.server", "server"])
def test_tools_in_a_module_that_imports_the_server_back_are_served(tmp_path, spelling):
    files = {"shop/prices.py": EXTRA.format(spelling), "shop/server.py": RELATIVE}
    assert tercet("call", write(tmp_path, files), "extra").stdout.strip() == "more"


def test_a_link_to_a_file_in_a_package_is_served(tmp_path):
    (tmp_path / "link.py").symlink_to(write(tmp_path, LAYOUTS["exported"]))
    done = tercet("call", tmp_path / "link.py", "price")
    assert (done.stdout.strip(), done.stderr.count("loaded")) == ("five", 1)


def test_check_and_install_load_a_file_in_a_package_too(tmp_path):
    write(tmp_path, LAYOUTS["package"])
    tercet("check", "shop/server.py:mcp", "--ignore", "slow-start", "--strict", cwd=tmp_path)
    tercet("install", "claude-code", "shop/server.py", cwd=tmp_path)
    assert "shop" in json.loads((tmp_path / ".mcp.json").read_text())["mcpServers"]


async def test_workers_load_a_file_in_a_package(tmp_path):
    with serving(write(tmp_path, LAYOUTS["package"]), "--workers", "2") as service:
        async with Client(service.url) as client:
            assert (await client.call_tool("price")).text == "five"


@pytest.mark.parametrize(
    "files",
    [
        {"shop/api/prices.py": "from ..prices import PRICE", "shop/api/server.py": RELATIVE},
        {"shop/api/server.py": server("from shop.prices import PRICE")},
    ],
)
def test_a_file_whose_package_cannot_be_told_is_given_the_module_form(tmp_path, files):
    write(tmp_path, PRICES | files)
    command = [sys.executable, "-P", "-m", "tercet", "run", "shop/api/server.py"]
    failed = subprocess.run(command, input="", capture_output=True, text=True, cwd=tmp_path)
    assert (failed.returncode, "name it as shop.api.server:mcp" in failed.stderr) == (2, True)
    assert tercet("call", "shop.api.server:mcp", "price", cwd=tmp_path).stdout.strip() == "five"
