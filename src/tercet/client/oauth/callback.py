"""The user's trip through the browser, and the code with which they come back."""

import asyncio
import contextlib
import html
import secrets
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from tercet.client.errors import ClientError
from tercet.client.oauth import grants
from tercet.client.oauth.discovery import endpoint_at
from tercet.client.oauth.logins import Login
from tercet.client.tasks import settled
from tercet.protocol.errors import quoted

Browser = Callable[[str], object]
Paste = Callable[[], Any]

ANY_PORT = "http://127.0.0.1:0/callback"
WAIT_SECONDS = 600.0

_STRAY = "This address is not from the sign-in under way: its state is missing or differs."
_PAGE = """HTTP/1.1 {status}\r
content-type: text/html; charset=utf-8\r
content-security-policy: default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'\r
cache-control: no-store\r
referrer-policy: no-referrer\r
connection: close\r
\r
<!doctype html><html lang="en"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>:root {{ color-scheme: light dark; font: 1rem/1.5 system-ui }}
body {{ max-width: 32rem; margin: 20vh auto; padding: 0 1rem; overflow-wrap: anywhere }}</style>
<h1>{title}</h1><p>{text}</p></html>"""


def open_browser(url: str) -> None:
    import webbrowser

    print(f"Sign in with your browser. If it does not open, visit:\n  {url}", file=sys.stderr)
    # Some browsers do not return until they are closed.
    threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()


async def called(function: Callable[..., Any], *arguments: str) -> Any:
    """The result of a function of the user's, which may be async or may block."""
    return await settled(await asyncio.to_thread(function, *arguments))


class Callback:
    """A loopback port for the browser to come back to. It serves one sign-in."""

    def __init__(self, redirect_uri: str) -> None:
        parts = urlsplit(redirect_uri)
        host = parts.hostname or ""
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self.socket = socket.create_server((host, parts.port), family=family)
        except OSError as error:
            problem = f"Cannot listen at {redirect_uri} for the browser's return: {error.strerror}."
            raise ClientError(f"{problem} Free that port, or use another redirect URI.") from None
        address = f"{parts.netloc.rpartition(':')[0]}:{self.socket.getsockname()[1]}"
        self.uri = parts._replace(netloc=address).geturl()
        self._state = secrets.token_urlsafe(24)
        self._visits: dict[asyncio.Task[None], asyncio.StreamWriter] = {}
        self._waiting: list[asyncio.StreamWriter] = []
        self._answer: asyncio.Future[dict[str, str]] = asyncio.Future()

    async def authorize(
        self, login: Login, browser: Browser, paste: Paste | None, keep: Callable[[Login], Any]
    ) -> None:
        """Sends the user to the issuer, and hands `login` to `keep` once it has its tokens."""
        issuer, verifier = login.client.issuer, secrets.token_urlsafe(48)
        endpoint = issuer.authorization_endpoint or ""
        await endpoint_at(endpoint, login.client.reach).check_reach()
        url = grants.authorization_url(login, endpoint, self._state, verifier)
        server = None if paste else await asyncio.start_server(self._admit, sock=self.socket)
        if paste:
            self.socket.close()  # a browser would wait on it, and not show the address to copy
        showing = asyncio.create_task(self._show(url, browser, paste))
        problem = "The sign-in was interrupted."
        try:
            if not (await asyncio.wait([self._answer], timeout=WAIT_SECONDS))[0]:
                raise ClientError(
                    f"The browser did not come back within {WAIT_SECONDS / 60:g} minutes. If the "
                    f"issuer showed an error, check that this client may redirect to {self.uri}."
                )
            fields = {"code": _code_in(self._answer.result(), login), "code_verifier": verifier}
            login = await grants.redeem(
                login, "authorization_code", redirect_uri=self.uri, **fields
            )
            await keep(login)
            problem = ""
        except ClientError as error:
            problem = str(error)
            raise
        finally:
            for writer in self._waiting:
                _reply(writer, problem)
                writer.close()
            for visit, writer in self._visits.items():
                visit.cancel()
                writer.close()
            if server:
                server.close()
            if self._waiting:
                await asyncio.wait([showing], timeout=1)  # a scripted browser is reading the page
            showing.cancel()

    async def _show(self, url: str, browser: Browser, paste: Paste | None) -> None:
        try:
            await called(browser, url)
            if paste:
                self._answer.set_result(self._pasted(str(await called(paste)).strip()))
        except Exception as error:
            if not self._answer.done():
                self._answer.set_exception(error)

    def _pasted(self, text: str) -> dict[str, str]:
        if "?" not in text:
            return {"code": text}
        if (answer := self._answer_in(text)) is None:
            raise ClientError(_STRAY)
        return answer

    def _answer_in(self, address: str) -> dict[str, str] | None:
        answer = dict(parse_qsl(address.partition("#")[0].partition("?")[2], True))
        state = answer.get("state", "").encode(errors="replace")
        return answer if secrets.compare_digest(state, self._state.encode()) else None

    def _admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        visit = asyncio.create_task(self._serve(reader, writer))
        self._visits[visit] = writer
        visit.add_done_callback(self._visits.pop)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, EOFError, asyncio.LimitOverrunError, IndexError):
            target = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split(" ")[1]
            # Any page can make a browser call this port, so a stray call does not end the wait.
            if (answer := self._answer_in(target)) is not None:
                self._waiting.append(writer)
                if not self._answer.done():
                    self._answer.set_result(answer)
                return
            _reply(writer, _STRAY)
        writer.close()


def _code_in(answer: dict[str, str], login: Login) -> str:
    issuer, sender = login.client.issuer, answer.get("iss")
    # RFC 9207. This comes first, since not even another issuer's error may be shown.
    if sender is None and issuer.authorization_response_iss_parameter_supported:
        raise ClientError(
            f"The answer has no iss, which {issuer.issuer} says that it always sends, so it may "
            "be another issuer's. If you paste it, paste the whole address."
        )
    if sender not in (None, issuer.issuer):
        raise ClientError(f"The answer is from {quoted(str(sender))}, not from {issuer.issuer}.")
    if error := answer.get("error"):
        reason = quoted(": ".join(filter(None, [error, answer.get("error_description")])))
        verdict = "was denied" if error == "access_denied" else "failed"
        raise ClientError(f"The sign-in at {issuer.issuer} {verdict}: {reason}.")
    if not answer.get("code"):
        raise ClientError(f"The answer from {issuer.issuer} holds no code.")
    return answer["code"]


def _reply(writer: asyncio.StreamWriter, problem: str) -> None:
    status, title = ("400 Bad Request", "Not signed in") if problem else ("200 OK", "Signed in")
    text = html.escape(problem or "You can close this tab.")
    writer.write(_PAGE.format(status=status, title=title, text=text).encode(errors="replace"))
