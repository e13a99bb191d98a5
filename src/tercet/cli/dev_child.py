"""`tercet run` for `tercet dev`, which starts this as its child."""

import sys
from pathlib import Path

from tercet.cli.launch import server_at
from tercet.transports import descriptors
from tercet.workbench.child import serve

if __name__ == "__main__":
    descriptors.claim()  # before the author's code can print
    _, target, notes = sys.argv
    serve(server_at(target), Path(notes))
