"""The official TypeScript clients use the examples."""

import json
import subprocess

import pytest

from tests.interop.expected import TOUR
from tests.support import ROOT, node_module, program


@pytest.mark.parametrize(
    ("package", "flavour", "revision"),
    [("sdk", "sdk", None), ("client", "legacy", "2025-11-25"), ("client", "auto", "2026-07-28")],
)
def test_an_official_client_tours_the_examples(examples, package, flavour, revision):
    node_module(f"@modelcontextprotocol/{package}")
    done = subprocess.run(
        [program("node"), ROOT / "tests/node/tour.js", flavour, json.dumps(examples)],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {"revision": revision, "seen": TOUR}
