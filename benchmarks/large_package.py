"""Times `tercet migrate` on a package of 50,000 lines, in which every tool needs an edit."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

HANDLER = '''
@mcp.tool(tags={{"parts"}})
async def find_{n}(part: str, ctx: Context, limit: int = 10) -> dict[str, int]:
    """Find a part."""
    await ctx.log(f"Looking for {{part}}", "debug")
    found = {{name: len(name) for name in ctx.lifespan_context["parts"] if part in name}}
    if len(found) > limit:  # too many to read
        raise ValueError(f"{{len(found)}} parts match.")
    return found

'''


def write_package(folder: Path, modules: int) -> int:
    """Returns the number of lines."""
    files = {"__init__": "", "core": "from fastmcp import FastMCP\nmcp = FastMCP('shop')\n"}
    for module in range(modules):
        tools = "".join(HANDLER.format(n=f"{module}_{n}") for n in range(50))
        files[f"part{module}"] = f"from fastmcp import Context\nfrom .core import mcp\n{tools}"
    folder.mkdir()
    for name, source in files.items():
        (folder / f"{name}.py").write_text(source)
    return sum(source.count("\n") for source in files.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = write_package(Path(scratch, "shop"), modules=100)
        command = [sys.executable, "-m", "tercet", "migrate", scratch, "--write"]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        print(f"{lines:,} lines in {time.perf_counter() - start:.1f} s")
