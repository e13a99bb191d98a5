import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import node_module, program

SCENARIOS = {
    "2026-07-28": [
        "tools_call",
        "request-metadata",
        "sep-2322-client-request-state",
        "http-standard-headers",
        "http-custom-headers",
        "http-invalid-tool-headers",
        "json-schema-ref-no-deref",
        "json-schema-2020-12-preservation",
    ],
    "2025-11-25": [
        "initialize",
        "tools_call",
        "elicitation-sep1034-client-defaults",
        "sse-retry",
        "json-schema-2020-12-preservation",
    ],
}
SUITE = "@modelcontextprotocol/conformance"
# The suite warns if a reconnection is 200 ms late, which a busy machine can cause.
TIMED = "client-sse-retry-timing"


@pytest.mark.parametrize(
    ("revision", "scenario"), [(r, name) for r, names in SCENARIOS.items() for name in names]
)
def test_the_client_passes(revision, scenario, tmp_path):
    client = [sys.executable, str(Path(__file__).with_name("client.py"))]
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    command = [program("node"), node_module(f"{SUITE}/dist/index.js"), "client"]
    command += ["--command", join(client), "--scenario", scenario, "--spec-version", revision]
    command += ["--timeout", "120000", "--output-dir", tmp_path]
    run = subprocess.run(command, capture_output=True, encoding="utf-8")
    [report] = tmp_path.glob("*/checks.json")
    checks = json.loads(report.read_bytes())
    faults = [check for check in checks if check["status"] in ("FAILURE", "WARNING")]
    assert [f for f in faults if not (f["id"] == TIMED and not f["details"]["tooEarly"])] == []
    assert any(check["status"] == "SUCCESS" for check in checks)
    assert run.returncode == 0 or faults, run.stderr


@pytest.mark.parametrize("revision", SCENARIOS)
def test_every_required_scenario_but_authorization_is_run(revision):
    requirements = node_module(f"{SUITE}/requirements/{revision}.yaml").read_text("utf-8")
    listed = requirements.partition("\nclient:\n")[2].partition("\n\n")[0].split("  - ")[1:]
    required = {name.strip() for name in listed if not name.startswith("auth/")}
    assert required and required <= set(SCENARIOS[revision])
