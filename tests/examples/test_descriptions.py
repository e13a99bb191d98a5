import os
import subprocess

import pytest

from tests.support import ROOT, TERCET


@pytest.mark.parametrize("example", ["weather", "support_desk"])
def test_an_example_passes_the_strict_check(example, tmp_path):
    done = subprocess.run(
        [*TERCET, "check", "--strict", ROOT / "examples" / example / "server.py"],
        env={**os.environ, "SUPPORT_DB": str(tmp_path / "support.db")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
