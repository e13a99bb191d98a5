"""A client and its user's browser, by hand, so that each step can be done wrongly."""

import html
import re
import secrets
import ssl

import httpx2

from tercet import Client
from tests.signin.providers import query_of, s256

PLAIN = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # for http only, so it need load no certificates
REDIRECT = "http://127.0.0.1:9/callback"
WEB = "https://app.example/callback"


def text_of(page):
    return html.unescape(re.sub(r"<style>.*?</style>|<[^>]+>", "", page.text, flags=re.DOTALL))


class Visitor:
    """`urls` are the server's workers, which take its requests in turn."""

    def __init__(self, *urls):
        self.url, self._urls, self._turn = urls[0], urls, 0
        self.issuer = self.url.rpartition("/")[0]
        self.http = httpx2.AsyncClient(trust_env=False, timeout=60, verify=PLAIN)
        self.client_id, self.redirect, self.verifier = None, REDIRECT, secrets.token_urlsafe(40)

    def at(self, path):
        self._turn += 1
        return self._urls[self._turn % len(self._urls)].rpartition("/")[0] + path

    async def register(self, **metadata):
        usual = {"client_name": "Desk", "token_endpoint_auth_method": "none"}
        stated = {"redirect_uris": [self.redirect], **usual, **metadata}
        answer = await self.http.post(self.at("/oauth/register"), json=stated)
        self.client_id = answer.json().get("client_id")
        return answer

    async def authorize(self, **changes):
        if self.client_id is None:
            await self.register()
        query = {
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": self.redirect,
            "state": "a state & more",
            "code_challenge": s256(self.verifier),
            "code_challenge_method": "S256",
            "resource": self.url,
        } | changes
        given = {name: value for name, value in query.items() if value is not None}
        return await self.http.get(self.at("/oauth/authorize"), params=given)

    async def decide(self, page, decision="allow", **options):
        form = {"request": re.search(r'name="request" value="(.*?)"', page.text)[1]}
        return await self.http.post(
            self.at("/oauth/consent"), data=form | {"decision": decision}, **options
        )

    async def to_callback(self, **changes):
        """The address to which the provider sends the browser."""
        step = await self.authorize(**changes)
        step = await self.decide(step) if step.status_code == 200 else step
        assert step.status_code == 303, text_of(step)
        there = await self.http.get(step.headers["location"])
        return self.at(there.headers["location"].removeprefix(self.issuer))

    async def answer(self, **changes):
        """What the client is told at its redirect URI."""
        back = await self.http.get(await self.to_callback(**changes))
        assert back.status_code == 303, text_of(back)
        return query_of(back.headers["location"])

    async def post(self, path, auth=None, **form):
        form = {"client_id": self.client_id} | form
        given = {name: value for name, value in form.items() if value is not None}
        return await self.http.post(self.at(path), data=given, auth=auth)

    async def redeem(self, code, **changes):
        form = {"code": code, "redirect_uri": self.redirect, "code_verifier": self.verifier}
        return await self.post("/oauth/token", grant_type="authorization_code", **form | changes)

    async def refresh(self, tokens, **changes):
        form = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
        return await self.post("/oauth/token", **form | changes)

    async def sign_in(self, **changes):
        answer = await self.answer(**changes)
        assert "code" in answer, answer
        tokens = await self.redeem(answer["code"])
        assert tokens.status_code == 200, tokens.text
        return tokens.json()

    async def call(self, tokens, tool="whoami", era="modern", **arguments):
        async with Client(self.at("/mcp"), token=tokens["access_token"], era=era) as client:
            return await client.call_tool(tool, arguments)

    async def is_accepted(self, token):
        headers = {"authorization": f"Bearer {token}"}
        return (await self.http.post(self.at("/mcp"), headers=headers)).status_code != 401
