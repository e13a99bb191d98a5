"""`tercet run` for `tercet check`: it also writes down where each item is defined.

The author's code is imported once, and in a child, where it can print, hang or crash harmlessly.
"""

import sys
from pathlib import Path

from tercet.cli.launch import server_at
from tercet.protocol.wire import encode
from tercet.transports import descriptors

if __name__ == "__main__":
    descriptors.claim()
    _, target, notes = sys.argv  # loading the target replaces sys.argv
    server = server_at(target)
    Path(notes).write_bytes(encode(list(server.locations().items())))
    server.run()
