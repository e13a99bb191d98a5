"""What each handshake-era revision has and lacks."""

from typing import NamedTuple

from tercet.protocol.revisions import LEGACY

_ADDED = {
    "2025-03-26": {"audio", "tool annotations", "completions"},
    "2025-06-18": {
        *("title", "_meta", "lastModified", "resource_link"),
        *("structuredContent", "outputSchema", "elicitation"),
    },
    "2025-11-25": {
        "icons",
        "description of a server",
        "websiteUrl",
        "rich forms",
        "rich questions",
    },
}


class Revision(NamedTuple):
    name: str
    lacks: frozenset[str]
    """Members, block types and features that came later."""

    @property
    def has_batches(self) -> bool:
        return self.name < "2025-06-18"


REVISIONS = {
    name: Revision(name, frozenset(x for since, new in _ADDED.items() if since > name for x in new))
    for name in LEGACY
}
NEWEST = REVISIONS[LEGACY[0]]
UNSTATED = REVISIONS["2025-03-26"]
"""What an HTTP request with no version header is taken to speak."""
