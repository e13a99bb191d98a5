import contextlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import ROOT, TERCET, eventually, program

SHOWCASE = Path(__file__).with_name("showcase.py")
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=60_000)


class Dev:
    """A running `tercet dev`, started in `folder`."""

    def __init__(self, folder, *words, env=None):
        self.folder = folder
        self.env = {**os.environ, "SUPPORT_DB": str(folder / "desk.db"), **(env or {})}
        self._log = folder / "dev.log"
        browser = [] if "BROWSER" in (env or {}) else ["--no-browser"]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*TERCET, "dev", *browser, *map(str, words)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=folder,
                env=self.env,
            )

    @property
    def log(self):
        return self._log.read_text("utf-8", "replace")

    @property
    def url(self):
        return self.printed(r"Workbench +(\S+)\n")[1]

    @property
    def host_url(self):
        return self.printed(r"For hosts +(\S+)\n")[1]

    def printed(self, pattern):
        eventually(lambda: re.search(pattern, self.log) or self.process.poll() is not None)
        found = re.search(pattern, self.log)
        assert found, self.log
        return found

    def edit(self, name, old, new):
        """Saves a change, and waits for the start that follows it to work or fail."""

        def starts():
            return len(re.findall("^(?:Ready|Failed) ", self.log, re.MULTILINE))

        before, file = eventually(starts), self.folder / name
        source = file.read_text("utf-8")
        assert old in source
        file.with_suffix(".new").write_text(source.replace(old, new), "utf-8")
        file.with_suffix(".new").replace(file)
        eventually(lambda: starts() > before)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.process.terminate()
        self.process.wait(60)


@pytest.fixture
def dev(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda *words, **options: stack.enter_context(Dev(tmp_path, *words, **options))


@pytest.fixture
def desk(dev, tmp_path):
    ignored = shutil.ignore_patterns("*.db*", "__pycache__")
    shutil.copytree(ROOT / "examples/support_desk", tmp_path, ignore=ignored, dirs_exist_ok=True)
    return dev("server.py")


# By module, because Playwright holds this thread's event loop for as long as it lives.
@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    """A laptop's window. The test fails if a script does, or if anything is fetched from afar."""
    context = browser.new_context(
        viewport={"width": 1280, "height": 800}, permissions=["clipboard-read", "clipboard-write"]
    )
    context.set_default_timeout(60_000)
    page, faults, urls = context.new_page(), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
    context.on("request", lambda request: urls.append(request.url))
    yield page
    context.close()
    assert faults == []
    assert [url for url in urls if not url.startswith(("http://127.0.0.1:", "data:"))] == []
