"""`tercet run` for `tercet check`: it also writes down what the server's code shows.

The author's code is imported once, and in a child, where it can print, hang or crash harmlessly.
"""

import sys
from pathlib import Path

from tercet.transports import descriptors


def serve(target: str, notes: Path) -> None:
    descriptors.claim()
    from tercet.audit.source import Source
    from tercet.cli.launch import server_at
    from tercet.protocol.wire import encode

    server = server_at(target)
    notes.write_bytes(encode(Source.of(server)))
    server.run()


if __name__ == "__main__":
    serve(sys.argv[1], Path(sys.argv[2]))
