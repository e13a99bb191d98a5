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
AUTHORIZATION = """
    metadata-default metadata-var1 metadata-var2 metadata-var3 basic-cimd pre-registration
    scope-from-www-authenticate scope-from-scopes-supported scope-omitted-when-undefined
    scope-step-up scope-retry-limit
    token-endpoint-auth-basic token-endpoint-auth-post token-endpoint-auth-none
"""
NEWER_AUTHORIZATION = """
    resource-mismatch offline-access-scope offline-access-not-supported
    authorization-server-migration metadata-issuer-mismatch
    iss-supported iss-not-advertised iss-supported-missing iss-wrong-issuer iss-unexpected
    iss-normalized
"""
EXTENSIONS = "client-credentials-jwt client-credentials-basic enterprise-managed-authorization"
SCENARIOS["2025-11-25"] += [f"auth/{name}" for name in AUTHORIZATION.split()]
SCENARIOS["2026-07-28"] += [
    f"auth/{name}" for name in (AUTHORIZATION + NEWER_AUTHORIZATION + EXTENSIONS).split()
]
SCENARIOS["2025-03-26"] = ["auth/2025-03-26-oauth-metadata-backcompat"]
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
    command += ["--command", join(client), "--scenario", scenario]
    if scenario.removeprefix("auth/") not in EXTENSIONS.split():  # which belong to no revision
        command += ["--spec-version", revision]
    command += ["--timeout", "120000", "--output-dir", tmp_path]
    run = subprocess.run(command, capture_output=True, encoding="utf-8")
    [report] = tmp_path.glob("**/checks.json")
    checks = json.loads(report.read_bytes())
    faults = [check for check in checks if check["status"] in ("FAILURE", "WARNING")]
    assert [f for f in faults if not (f["id"] == TIMED and not f["details"]["tooEarly"])] == []
    assert any(check["status"] == "SUCCESS" for check in checks)
    assert run.returncode == 0 or faults, run.stderr


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
def test_every_required_scenario_is_run(revision):
    requirements = node_module(f"{SUITE}/requirements/{revision}.yaml").read_text("utf-8")
    listed = requirements.partition("\nclient:\n")[2].partition("\n\n")[0].split("  - ")[1:]
    required = {name.strip() for name in listed}
    assert required and required <= set(SCENARIOS[revision])
