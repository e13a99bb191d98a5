"""What the server that cuts a result into pages and the client that joins them both know."""

from tercet.protocol import wire

READER = "read_result_page"
NOTICE = "_page"


def member_path(path: str, key: str) -> str:
    """A member's place in JMESPath, given its object's."""
    step = key if key.isascii() and key.isidentifier() else wire.encode(key).decode()
    return f"{path}.{step}" if path else step
