"""Providers on loopback that answer as GitHub and as OpenID issuers document it."""

import base64
import hashlib
import json
import secrets
import time
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.auth.issuer import Issuer

CLIENT_ID, CLIENT_SECRET = "our-app", "our-secret-0123456789abcdef"


def s256(verifier):
    return base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")


def query_of(url):
    return dict(parse_qsl(urlsplit(str(url)).query))


class MockProvider(Issuer):
    """`login` is who is signed in there. With None, it shows a form."""

    def __init__(self, path, authorize, token, **options):
        super().__init__(path, **options)
        self.login, self.lifetime, self.refusal, self.delay = "ada", None, None, 0
        self.asked, self.renewals, self.secrets = [], 0, {CLIENT_SECRET}
        self.codes, self.access, self.refresh, self.issued_with = {}, {}, {}, {}
        self.posted = []
        self.routes |= {authorize: self._authorize, token: self._token, "/api/me": self._me}

    def revoke(self):
        self.access.clear()
        self.refresh.clear()

    def bearer(self, request):
        login = self.access.get(request.headers.get("authorization", "").removeprefix("Bearer "))
        return login or request.answer(401, b'{"message": "Bad credentials"}')

    def _me(self, request):
        return (login := self.bearer(request)) and {"login": login}

    def _secret(self):
        self.secrets.add(secret := "ghu_" + secrets.token_hex(18))
        return secret

    def _authorize(self, request):
        asked = query_of(request.path)
        if not (login := dict(parse_qsl(request.body.decode())).get("login", self.login)):
            form = b'<form method="post"><input name="login"><button>Sign-in</button></form>'
            return request.answer(200, form, **{"content-type": "text/html"})
        self.asked.append(asked)
        self.codes[code := self._secret()] = (login, asked)
        answer = {**(self.refusal or {"code": code}), "state": asked["state"]}
        return request.answer(302, b"", location=f"{asked['redirect_uri']}?{urlencode(answer)}")

    def _token(self, request):
        time.sleep(self.delay)
        form, asked = dict(parse_qsl(request.body.decode())), {}
        self.posted.append(form)
        basic = base64.b64decode(request.headers.get("authorization", "")[6:]).decode()
        sent = basic or f"{form.get('client_id')}:{form.get('client_secret')}"
        if sent != f"{CLIENT_ID}:{CLIENT_SECRET}":
            return self.error(request, "client", sent)
        if "refresh_token" in form:
            self.renewals += 1
            if not (login := self.refresh.pop(form["refresh_token"], None)):
                return self.error(request, "refresh", form["refresh_token"])
            self.access.pop(self.issued_with[form["refresh_token"]], None)  # as GitHub does
        else:
            login, asked = self.codes.pop(form["code"], (None, {}))
            proof = (s256(form["code_verifier"]), form["redirect_uri"])
            if not login or proof != (asked["code_challenge"], asked["redirect_uri"]):
                return self.error(request, "code", form["code"])
        answer = {"access_token": self._secret(), "token_type": "bearer", "scope": "repo,gist"}
        self.access[answer["access_token"]] = login
        if self.lifetime:
            answer |= {"expires_in": self.lifetime, "refresh_token": self._secret()}
            self.refresh[answer["refresh_token"]] = login
            self.issued_with[answer["refresh_token"]] = answer["access_token"]
        return answer | self.extras(login, asked)

    def extras(self, login, asked):
        return {}


class GitHub(MockProvider):
    def __init__(self):
        super().__init__("/login/oauth", "/login/oauth/authorize", "/login/oauth/access_token")
        self.is_verified, self.organisations = True, ["acme"]
        self.routes |= {"/user": self._user, "/user/emails": self._emails, "/user/orgs": self._orgs}
        self.overrides = {"issuer": self.url, "userinfo_endpoint": f"{self.origin}/user"}

    def error(self, request, kind, sent):
        codes = {"client": "incorrect_client_credentials", "code": "bad_verification_code"}
        return {"error": codes.get(kind, "bad_refresh_token"), "error_description": f"Not {sent}."}

    def _user(self, request):
        login = self.bearer(request)
        typed = "ceo@example.com"  # the public profile's address
        return login and {"id": sum(login.encode()), "login": login, "name": None, "email": typed}

    def _emails(self, request):
        login = self.bearer(request)
        return login and [
            {"email": "old@example.com", "primary": False, "verified": True},
            {"email": f"{login}@example.com", "primary": True, "verified": self.is_verified},
        ]

    def _orgs(self, request):
        size, page = (int(query_of(request.path)[name]) for name in ("per_page", "page"))
        names = self.organisations[(page - 1) * size : page * size]
        return self.bearer(request) and [{"login": name} for name in names]


class OpenId(MockProvider):
    """`stated` changes the ID token's claims, and `details` those of the userinfo endpoint."""

    def __init__(self):
        super().__init__(
            "", "/authorize", "/token", metadata_at="/.well-known/openid-configuration"
        )
        self.lifetime, self.stated, self.details = 3600, {}, {}
        self.metadata |= {
            "authorization_endpoint": f"{self.origin}/authorize",
            "token_endpoint": f"{self.origin}/token",
            "userinfo_endpoint": f"{self.origin}/userinfo",
            "id_token_signing_alg_values_supported": ["ES256"],
            "scopes_supported": ["openid", "email", "profile", "offline_access"],
        }
        self.routes["/userinfo"] = lambda r: (who := self.bearer(r)) and {"sub": who} | self.details

    def error(self, request, kind, sent):
        code = "invalid_client" if kind == "client" else "invalid_grant"
        request.answer(
            400, json.dumps({"error": code, "error_description": f"Not {sent}"}).encode()
        )

    def extras(self, login, asked):
        claims = {"sub": login, "iat": int(time.time()), "nonce": asked.get("nonce")}
        return {"id_token": self.token(CLIENT_ID, **claims | self.stated)}
