"""The OAuth errors that Authlib does not define."""

import re

from authlib.oauth2 import OAuth2Error


class InvalidTargetError(OAuth2Error):
    error = "invalid_target"


class ProviderError(OAuth2Error):
    error = "server_error"
    status_code = 502


class UnavailableError(OAuth2Error):
    """No verdict on the grant, so the client keeps its tokens and tries again."""

    error = "temporarily_unavailable"
    status_code = 503

    def __init__(self, cause: str) -> None:
        super().__init__(oauth_text(cause))


def oauth_text(text: str) -> str:
    """Text in the few characters that an `error_description` may hold (RFC 6749, 5.2)."""
    return re.sub(r"[^ !#-\[\]-~]", "?", text.replace('"', "'"))
