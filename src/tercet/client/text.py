"""Making a server's text safe to show in a terminal."""

import re

# Controls, and what hides or reorders text. Joiners stay: emoji and several scripts need them.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f"
    "\ud800-\udfff\ufeff\ufff9-\ufffb\U000e0000-\U000e007f]"
)


def plain(text: object) -> str:
    """Text with its control characters spelt out. Line breaks and tabs are kept."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], str(text).replace("\r\n", "\n"))
