"""Running `tercet` as a person would."""

import os
import subprocess
import sys

from tests.support import ROOT, TERCET

KITCHEN = str(ROOT / "tests" / "client" / "server.py")


def unruly(manner="modern"):
    return ["--", sys.executable, str(ROOT / "tests" / "client" / "unruly.py"), manner]


def tercet(*words, typed="", status=0, env=None, cwd=None):
    done = subprocess.run(
        [*TERCET, *map(str, words)],
        input=typed,
        capture_output=True,
        encoding="utf-8",
        env={**os.environ, "PYTHONIOENCODING": "utf-8", **(env or {})},
        cwd=cwd,
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done
