"""The server's loggers."""

import logging

logger = logging.getLogger("tercet")


def enable_logging() -> None:
    """Undo `logging.config.dictConfig`, which by default disables every logger that exists."""
    for name in ("tercet", "tercet.auth", "tercet.calls"):
        logging.getLogger(name).disabled = False
