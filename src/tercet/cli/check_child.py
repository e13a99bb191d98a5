"""`tercet run` for `tercet check`: it also writes down what the server's code shows.

The author's code is imported once, and in a child, where it can print, hang or crash harmlessly.
"""

import sys
from pathlib import Path

from tercet.audit.source import Source
from tercet.cli.launch import server_at
from tercet.protocol.wire import encode
from tercet.transports import descriptors

if __name__ == "__main__":
    descriptors.claim()
    server = server_at(sys.argv[1])
    Path(sys.argv[2]).write_bytes(encode(Source.of(server)))
    server.run()
