"""An OAuth authorization server made of Authlib's parts, where alice approves every request."""

import secrets
import sys
from dataclasses import dataclass, field
from types import SimpleNamespace

from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2.rfc6749 import AuthorizationCodeMixin, ClientMixin, TokenMixin, grants
from authlib.oauth2.rfc7636 import CodeChallenge
from authlib.oauth2.rfc7662 import IntrospectionEndpoint
from authlib.oauth2.rfc9068 import JWTBearerTokenGenerator
from flask import Flask, request
from joserfc.jwk import KeySet, RSAKey

PORT = int(sys.argv[1])
ISSUER = f"http://127.0.0.1:{PORT}"
KEYS = KeySet([RSAKey.generate_key(2048, auto_kid=True)])
ALICE = SimpleNamespace(get_user_id=lambda: "alice")


@dataclass
class Client(ClientMixin):
    client_id: str
    secret: str | None = None
    redirect_uris: list[str] = field(default_factory=list)

    def get_client_id(self):
        return self.client_id

    def get_allowed_scope(self, scope):
        return scope or ""

    def check_redirect_uri(self, redirect_uri):
        return redirect_uri in self.redirect_uris

    def check_client_secret(self, client_secret):
        return client_secret == self.secret

    def check_endpoint_auth_method(self, method, endpoint):
        return method == ("client_secret_basic" if self.secret else "none")

    def check_response_type(self, response_type):
        return response_type == "code"

    def check_grant_type(self, grant_type):
        return grant_type == "authorization_code"


class Code(SimpleNamespace, AuthorizationCodeMixin):
    def get_redirect_uri(self):
        return self.redirect_uri

    def get_scope(self):
        return self.scope

    get_auth_time = get_acr = get_amr = lambda self: None


class Token(SimpleNamespace, TokenMixin):
    is_expired = is_revoked = lambda self: False


clients = {"notes": Client("notes", "a secret: with+signs")}
codes, tokens = {}, {}


class CodeGrant(grants.AuthorizationCodeGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = ("none",)

    def save_authorization_code(self, code, request):
        codes[code] = Code(**request.payload.data, code=code)

    def query_authorization_code(self, code, client):
        return codes.get(code)

    def delete_authorization_code(self, authorization_code):
        del codes[authorization_code.code]

    def authenticate_user(self, authorization_code):
        return ALICE


class AccessTokens(JWTBearerTokenGenerator):
    def get_audiences(self, client, user, scope, request):
        # Whatever the client asks for, which it can only have learnt from the server.
        return request.payload.data["resource"]


class Introspection(IntrospectionEndpoint):
    def query_token(self, token_string, token_type_hint):
        return tokens.get(token_string)

    def check_permission(self, token, client, request):
        return True

    def introspect_token(self, token):
        return vars(token)


def save_token(token, request):
    audience = request.payload.data["resource"]
    tokens[token["access_token"]] = Token(sub="alice", aud=audience, scope=token["scope"])


app = Flask(__name__)
server = AuthorizationServer(app, clients.get, save_token, resolve_jwks=lambda: KEYS)
server.register_grant(CodeGrant, [CodeChallenge(required=True)])
server.register_token_generator("default", AccessTokens(ISSUER, server=server))
server.register_endpoint(Introspection)


@app.get("/.well-known/oauth-authorization-server")
def metadata():
    return {
        "issuer": ISSUER,
        "authorization_endpoint": f"{ISSUER}/authorize",
        "token_endpoint": f"{ISSUER}/token",
        "registration_endpoint": f"{ISSUER}/register",
        "introspection_endpoint": f"{ISSUER}/introspect",
        "jwks_uri": f"{ISSUER}/keys",
        "response_types_supported": ["code"],
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
    }


@app.get("/keys")
def keys():
    return KEYS.as_dict(private=False)


@app.post("/register")
def register():
    client = Client(secrets.token_hex(), redirect_uris=request.json["redirect_uris"])
    clients[client.client_id] = client
    return {
        **request.json,
        "client_id": client.client_id,
        "token_endpoint_auth_method": "none",
    }, 201


@app.get("/authorize")
def authorize():
    grant = server.get_consent_grant(end_user=ALICE)
    return server.create_authorization_response(grant_user=ALICE, grant=grant)


@app.post("/token")
def token():
    return server.create_token_response()


@app.post("/introspect")
def introspect():
    return server.create_endpoint_response(Introspection.ENDPOINT_NAME)


app.run("127.0.0.1", PORT)
