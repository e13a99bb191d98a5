"""The pages that a user sees. Every value from outside goes through `_text`."""

import base64
import hashlib
import html
from collections.abc import Sequence
from importlib.resources import files
from urllib.parse import urlsplit

from starlette.responses import HTMLResponse

from tercet.auth import urls
from tercet.extensions.signin.clients import McpClient
from tercet.extensions.signin.grants import Authorization
from tercet.protocol.errors import printable

MAX_NAME_LENGTH = 60

# Not "no-referrer", under which a browser posts the form with no origin.
PRIVATE = {"cache-control": "no-store", "referrer-policy": "same-origin"}

_STYLE = files(__package__).joinpath("pages.css").read_text("utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_HEADERS = PRIVATE | {
    # No form-action: browsers apply it to every redirect after the post, which we cannot list.
    "content-security-policy": (
        f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; base-uri 'none';"
        " frame-ancestors 'none'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
}


def consent(
    *,
    server: str,
    provider: str,
    client: McpClient,
    asked: Authorization,
    declared_scopes: Sequence[str],
    upstream_scopes: Sequence[str],
    action: str,
    sealed: str,
) -> HTMLResponse:
    name = (client.metadata.client_name or "").strip() or "An unnamed application"
    name = name if len(name) <= MAX_NAME_LENGTH else name[:MAX_NAME_LENGTH] + "…"
    vouching = "It chose this name itself, and nobody has checked it."
    if client.id.startswith("https:"):
        vouching = f"Its details are published by <b>{_text(urlsplit(client.id).netloc)}</b>."
    place, caution = urlsplit(asked.redirect_uri).netloc, "and you trust that site"
    if urls.is_local(asked.redirect_uri) or not asked.redirect_uri.lower().startswith("http"):
        place = f"{place}, a program on this computer"
        caution = "since any program on this computer could give that name"
    reach = "Only these" if asked.scopes else "Everything that your account may do here"
    body = f"""
<h1>Let <bdi>{_text(name)}</bdi> act as you?</h1>
<p class="soft">{vouching}</p>
<dl>
<dt>Access goes to</dt>
<dd><b>{_text(place)}</b><code class="url">{_text(asked.redirect_uri)}</code></dd>
<dt>In {_text(server)}</dt><dd>{reach}{_chips(asked.scopes or declared_scopes)}</dd>
<dt>At {_text(provider)}</dt>
<dd>You sign in next, and this server gets access there{_chips(upstream_scopes)}</dd>
</dl>
<p class="caution">Allow it only if you have just started this yourself, {caution}.</p>
<form method="post" action="{_text(action)}">
<input type="hidden" name="request" value="{_text(sealed)}">
<button name="decision" value="deny">Deny</button>
<button name="decision" value="allow" class="main">Allow</button>
</form>"""
    return _page(server, body, 200)


def failure(server: str, cause: str | None, status: int | None, back: str = "") -> HTMLResponse:
    body = f'<h1>You are not signed in</h1><p role="alert">{_text(cause or "")}</p>'
    if back:
        body += f'<a href="{_text(back)}">Return to {_text(urlsplit(back).netloc)}</a>'
    return _page(server, body, status or 400)


def _page(server: str, body: str, status: int) -> HTMLResponse:
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Sign in to {_text(server)}</title>
<style>{_STYLE}</style>
<main><header>Sign in to <b>{_text(server)}</b></header>{body}</main>
</html>"""
    return HTMLResponse(page, status, _HEADERS)


def _chips(scopes: Sequence[str]) -> str:
    items = "".join(f"<li><code>{_text(scope)}</code></li>" for scope in scopes)
    return f"<ul>{items}</ul>" if items else ""


def _text(value: str) -> str:
    return html.escape(printable(value))
