"""`tercet run` for `tercet dev`, which starts this as its child."""

import sys
from pathlib import Path

from tercet.transports import descriptors

if __name__ == "__main__":
    descriptors.claim()  # before the author's code can print
    from tercet.cli.launch import server_at
    from tercet.workbench.child import serve

    _, target, notes = sys.argv
    serve(server_at(target), Path(notes))
