"""An issuer to sign in to, and a stand-in for the person at the browser."""

import sys
import time
from pathlib import Path

import httpx2

from tests.support import Service, free_port

FRESH = {"visits": 0, "refreshes": 0, "calls": 0, "secrets": [], "clear": ["access", "refresh"]}
FRESH |= {"life": 3600, "delay": 0, "denial": "", "is_down": False}


class Official(Service):
    def __init__(self):
        port = free_port()
        super().__init__([sys.executable, Path(__file__).with_name("sdk_issuer.py"), port], port)

    def control(self, **changes):
        return httpx2.post(self.url.replace("/mcp", "/control"), json=changes).json()


class Person:
    """Follows every redirect, and keeps the page at the end."""

    def __init__(self, pause=0):
        self.pages, self._pause = [], pause

    def __call__(self, url):
        time.sleep(self._pause)
        self.pages.append(httpx2.get(url, follow_redirects=True, timeout=60))


def way_back(url):
    """Where the issuer sends a browser that visits `url`."""
    return httpx2.get(url).headers["location"]


def saved_in(folder):
    return [path for path in folder.iterdir() if not path.suffix]
