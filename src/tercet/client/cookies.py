"""The cookies of one connection, which a balancer uses to keep a session on its worker."""

import time
from types import SimpleNamespace
from typing import Any

_MAX_COOKIES = 50
_MAX_BYTES = 4096


class Cookies:
    """`given` is the caller's own Cookie header, which always goes first."""

    def __init__(self, given: str = "") -> None:
        self._given = given
        self._jar: Any = None
        self._cached = "", 0, ""

    def line(self, url: str) -> str:
        """The header line for a request, or nothing."""
        if self._jar is None:
            return self._given and f"cookie: {self._given}\r\n"
        # Asking the jar costs as much as a small call, and cookies expire in whole seconds.
        if self._cached[:2] != (url, now := int(time.time())):
            self._jar.add_cookie_header(request := self._request(url))
            value = "; ".join(filter(None, (self._given, request.get_header("Cookie"))))
            self._cached = url, now, value and f"cookie: {value}\r\n"
        return self._cached[2]

    def keep(self, url: str, values: list[bytes]) -> None:
        """Take a reply's Set-Cookie headers."""
        from http.client import HTTPMessage
        from http.cookiejar import CookieJar  # slow to import, and most servers set no cookie
        from urllib.request import Request

        if self._jar is None or len(self._jar) > _MAX_COOKIES:
            self._jar, self._request = CookieJar(), Request
        headers = HTTPMessage()
        for value in values[:_MAX_COOKIES]:
            if len(value) <= _MAX_BYTES:
                headers["set-cookie"] = value.decode("latin-1")
        self._jar.extract_cookies(SimpleNamespace(info=lambda: headers), Request(url))
        self._cached = "", 0, ""
