"""What docs/deployment.md shows and claims."""

import re
import subprocess
import sys

import pytest

from tercet import Limits
from tests.auth.wire import Peer
from tests.support import ROOT, serving

PAGE = (ROOT / "docs/deployment.md").read_text(encoding="utf-8")


def test_the_table_of_limits_gives_every_default():
    rows = re.findall(r"^\| `(\w+)` \| ([\d,]+)( MiB)? \|", PAGE, re.MULTILINE)
    listed = {name: int(n.replace(",", "")) << (20 if mib else 0) for name, n, mib in rows}
    assert listed == {name: getattr(Limits(), name) for name in Limits.__struct_fields__}


def test_the_nginx_site_is_the_one_that_is_tested():
    assert (ROOT / "docs/examples/nginx.conf").read_text() in PAGE


async def test_with_no_auth_a_tools_rate_limit_goes_by_address(tmp_path):
    call = {"name": "send_reminder", "arguments": {"address": "a@example.com"}}
    store = f"sqlite:///{tmp_path / 'store.db'}"
    with serving(ROOT / "docs/examples/deployment_limits.py", "--store", store) as server:
        async with Peer(server.url) as peer:
            statuses = [(await peer.post("tools/call", call)).status_code for _ in range(11)]
            peer.http.headers["x-forwarded-for"] = "192.0.2.7"  # as a local proxy would say
            assert (await peer.post("tools/call", call)).status_code == 200
    assert statuses == [200] * 10 + [429]


@pytest.mark.skipif(sys.platform != "linux", reason="the soak is for Linux")
def test_a_short_soak_passes():
    options = ["calls", "streams", "--calls", "2000", "--streams", "500", "--seconds", "0"]
    command = [sys.executable, "-m", "benchmarks.soak", *options]
    report = subprocess.check_output(command, cwd=ROOT, text=True)
    assert "2,000 calls" in report
    assert "500 streams" in report
