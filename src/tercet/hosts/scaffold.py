"""A new project, from the files in `template/`."""

import json
import re
import unicodedata
from importlib import metadata, resources
from pathlib import Path
from string import Template

from tercet.hosts.errors import SetupError


def create(folder: Path) -> tuple[str, list[Path]]:
    """Writes the project without replacing any file. Returns the server's name and the files."""
    letters = unicodedata.normalize("NFKD", folder.resolve().name).encode("ascii", "ignore")
    name = "-".join(re.findall(r"[a-z0-9]+", letters.decode().lower()))[:48].strip("-")
    if name in ("", "tercet", "workspace"):  # taken: by the dependency, and by Claude Code
        name = f"{name or 'my'}-server"
    values = {"name": name} | _dependency()
    texts = {
        folder / _file_name(file.name): Template(file.read_text("utf-8")).substitute(values)
        for file in resources.files("tercet.hosts").joinpath("template").iterdir()
    }
    if taken := sorted(path.name for path in texts if path.exists() or path.is_symlink()):
        raise SetupError(f"{folder} already has {', '.join(taken)}. Choose another name.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            path.write_text(text, "utf-8")
    except OSError as error:
        raise SetupError(f"Cannot write {error.filename}: {error.strerror}.") from None
    return name, sorted(texts)


def _file_name(template: str) -> str:
    return template.removesuffix(".txt").replace("gitignore", ".gitignore")


def _dependency() -> dict[str, str]:
    """Tercet from where this copy came, as its installer recorded in `direct_url.json`."""
    this = metadata.distribution("tercet")
    origin = json.loads(this.read_text("direct_url.json") or "{}")
    requirement, sources = f"tercet=={this.version}", ""
    if url := origin.get("url"):
        if vcs := origin.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
        if subdirectory := origin.get("subdirectory"):
            url += f"#subdirectory={subdirectory}"
        requirement = f"tercet @ {url}"
    if origin.get("dir_info", {}).get("editable"):
        from urllib.request import url2pathname

        path = json.dumps(url2pathname(url.removeprefix("file://")), ensure_ascii=False)
        sources = f"\n[tool.uv.sources]\ntercet = {{ path = {path}, editable = true }}\n"
    return {"requirement": json.dumps(requirement, ensure_ascii=False), "sources": sources}
