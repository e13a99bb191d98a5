"""`tercet login` and `tercet logout`, and the other commands with and without a login."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tercet import Client
from tests.client.signing_in import Person, saved_in, way_back
from tests.commands.running import tercet
from tests.support import TERCET, output_of


def start_login(url, *words):
    """The running command, and the page that it asks its user to visit."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen([*TERCET, "login", url, *words], encoding="utf-8", **pipes)
    assert "visit:" in (line := process.stderr.readline()), line
    return process, process.stderr.readline().strip()


def log_in(url, *words):
    process, page = start_login(url, "--no-browser", *words)
    Person()(page)
    printed = "".join(process.communicate())
    assert process.returncode == 0, printed
    return page + printed


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """A file that appears if a browser is opened, which then signs in."""
    script, mark = tmp_path / "browser.py", tmp_path / "opened"
    visit = "httpx2.get(sys.argv[1], follow_redirects=True)"
    script.write_text(f"import sys, httpx2\nopen({str(mark)!r}, 'w').close()\n{visit}")
    monkeypatch.setenv("BROWSER", f'"{sys.executable}" "{script}" %s')
    return mark


def test_a_401_says_what_to_run_and_the_login_lasts_until_logout(official, logins, opened):
    refused = tercet("inspect", f"{official.url}?key=hush", status=2).stderr
    assert refused.endswith(f"To sign in, run: tercet login {official.url}\n")
    assert "401" in refused and "hush" not in refused and not opened.exists()
    runs = [tercet("login", official.url), tercet("call", official.url, "whoami")]
    assert [run.stdout for run in runs] == ['Signed in to "official".\n', "alice\n"]
    runs += [tercet("inspect", official.url, "--json"), tercet("logout", official.url)]
    state, printed = official.control(), "".join(run.stdout + run.stderr for run in runs)
    assert (state["visits"], state["live"], saved_in(logins)) == (1, 0, [])
    assert opened.exists() and not any(each in printed for each in state["secrets"])
    assert "no login" in tercet("logout", official.url).stdout


def test_a_token_that_is_given_takes_the_place_of_the_login(official):
    log_in(official.url)
    tercet("call", official.url, "whoami", "--token", "wrong", status=2)
    tercet("call", official.url, "whoami", "-H", "Authorization: Bearer wrong", status=2)
    assert official.control()["calls"] == 0


async def test_the_guard_uses_the_login(official, tmp_path):
    log_in(official.url)
    tercet("lock", official.url, "-o", tmp_path / "lock.json")
    async with Client([*TERCET, "guard", tmp_path / "lock.json", "--", official.url]) as host:
        assert (await host.call_tool("whoami")).text == "alice"


def test_processes_that_share_a_login_refresh_it_once(official):
    log_in(official.url)
    official.control(clear=["access"], delay=3)
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda _: tercet("call", official.url, "whoami"), range(4)))
    assert [run.stdout for run in runs] == ["alice\n"] * 4
    assert official.control()["refreshes"] == 1


def test_an_address_can_be_pasted_from_another_machine(official):
    process, page = start_login(official.url, "--paste")
    assert "Signed in" in process.communicate(f"{way_back(page)}\n")[0]


@pytest.mark.skipif(sys.platform == "win32", reason="It sends signals.")
@pytest.mark.parametrize("way", ["--paste", "--no-browser"])
def test_an_interrupt_ends_the_wait_and_keeps_the_old_login(official, way):
    log_in(official.url)
    process, _ = start_login(official.url, way)
    if way == "--paste":
        process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 2
    assert "Interrupted" in process.communicate()[1]
    assert tercet("call", official.url, "whoami").stdout == "alice\n"


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["server.py"], "must start with http"),
        (["{}", "--client-secret", "hush"], "needs a client id"),
        (["{}", "--client-id", "a", "--client-secret", "hush"], 'its issuer is "http://127'),
        (["{}", "--issuer", "http://127.0.0.1/other"], 'not "http://127.0.0.1/other"'),
        (["{}", "--redirect-uri", "myapp:/back"], "redirect URI must be"),
    ],
)
def test_a_mistake_is_named(official, opened, words, problem):
    said = tercet("login", *(word.format(official.url) for word in words), status=2).stderr
    assert problem in said and "hush" not in said and not opened.exists()


def test_authlib_and_keyring_load_only_when_there_is_work_for_them(official):
    def loaded():
        command = [sys.executable, "-X", "importtime", "-m", "tercet", "inspect", official.url]
        log = subprocess.run(command, capture_output=True, encoding="utf-8", env=os.environ).stderr
        return {name for name in ("authlib", "keyring", "joserfc") if f" {name}\n" in log}

    assert loaded() == set()
    log_in(official.url)
    assert loaded() == set()
    official.control(clear=["access"])
    assert "authlib" in loaded()
    check = "import sys; from tercet import Client; print({'authlib', 'keyring'} & {*sys.modules})"
    assert output_of(sys.executable, "-c", check) == "set()\n"
