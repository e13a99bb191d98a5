"""What the words in a name suggest."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")

QUERIES = frozenset({"list", "get", "search", "count", "find"})
READS = QUERIES | {"read", "fetch", "show", "describe", "view", "lookup", "query", "check"}
DELETES = frozenset({"delete", "remove", "drop", "destroy", "purge", "erase", "wipe", "truncate"})
# Done twice, these leave two of something.
REPEATS = frozenset(
    {"create", "add", "append", "insert", "send", "post", "reply", "submit", "publish", "upload"}
    | {"charge", "pay", "refund", "transfer", "book", "place", "invite", "increment", "deploy"}
)
WRITES = (
    DELETES
    | REPEATS
    | {"update", "write", "edit", "save", "rename", "move", "commit", "cancel", "restart", "reset"}
    | {"set", "close", "kill", "revoke", "replace"}
)


def words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def verb_and_rest(name: str) -> tuple[str, list[str]]:
    """The verb that a name starts with, perhaps after a prefix as in `jira_create_issue`."""
    found = words(name)
    for index, word in enumerate(found[:2]):
        if word in READS or word in WRITES:
            return word, found[index + 1 :]
    return "", found


def singular(noun: str) -> str:
    if noun.endswith(("ss", "us", "is")):
        return noun
    if noun.endswith("ies"):
        return noun[:-3] + "y"
    return noun[:-2] if noun.endswith(("ches", "shes", "sses", "xes")) else noun.removesuffix("s")
