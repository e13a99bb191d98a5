"""Characters that a model reads and a person does not see."""

import re

# Controls other than tab and line ends, and Unicode's default-ignorable code points.
INVISIBLE = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f"
    r"\u200b-\u200f\u2028-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    r"\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)

_EMOJI = r"[\xa9\xae\u203c-\u2049\u2122-\u2bff\u3030-\u3299\U0001f000-\U0001faff]"
_JOINING = r"[\u0620-\u0dff\u1000-\u109f\u1780-\u17b3\u1820-\u18aa]"  # Arabic and Indic scripts
_FLAGS = "|".join(
    "".join(chr(0xE0000 + ord(letter)) for letter in f"gb{nation}\x7f")
    for nation in ("eng", "sct", "wls")
)

# Places where one such character is ordinary spelling, and too short to carry a message.
_SPELLING = re.compile(
    rf"(?<={_EMOJI})[\ufe0e\ufe0f]?\u200d(?={_EMOJI})"
    rf"|(?<={_EMOJI})[\ufe0e\ufe0f]"
    r"|(?<=[0-9#*])\ufe0f(?=\u20e3)"
    rf"|(?<={_JOINING})[\u200c\u200d](?={_JOINING}|\s|$)"
    r"|(?<=[\u3400-\u9fff])[\U000e0100-\U000e010f]"
    rf"|(?<=\U0001f3f4)(?:{_FLAGS})"
)


def hidden_characters(text: str) -> list[str]:
    """The invisible characters in a text, other than those that emoji and some scripts need."""
    return INVISIBLE.findall(_SPELLING.sub("", text)) if INVISIBLE.search(text) else []
