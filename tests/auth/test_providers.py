"""The recipes in docs/providers.md, with tokens and replies shaped as each provider documents.

Only the issuer's name is real. Keys and exchanges come from a mock on loopback.
"""

import json
from urllib.parse import parse_qsl

import httpx2
import pytest

from tercet import Context, JWTAuth, MCPServer
from tercet.protocol.errors import ToolError
from tests.auth.gates import URL, bearer, status
from tests.auth.issuer import jwk
from tests.auth.test_scopes import challenge
from tests.auth.wire import ERAS, Peer
from tests.support import example

TENANT, APP = "aaaabbbb-0000-cccc-1111-dddd2222eeee", "00001111-aaaa-2222-bbbb-3333cccc4444"
ENTRA = f"https://login.microsoftonline.com/{TENANT}/v2.0"
COGNITO = "https://cognito-idp.eu-west-1.amazonaws.com/eu-west-1_Pool"
GRAPH = "https://graph.microsoft.com"
ENVIRONMENT = {
    "TENANT_ID": TENANT,
    "CLIENT_ID": APP,
    "CLIENT_SECRET": "s3cret~of.the_app",
    "AUTH0_DOMAIN": "example.eu.auth0.com",
    "OKTA_DOMAIN": "example.okta.com",
    "NOTES_SERVER_ID": "aus1",
    "CALENDAR_SERVER_ID": "aus2",
    "REALM": "staff",
    "REGION": "eu-west-1",
    "POOL_ID": "eu-west-1_Pool",
}
BOTH = ["notes.read", "notes.write"]
ENTRA_USER = {"aud": APP, "oid": "alices-oid", "tid": TENANT, "ver": "2.0", "name": "Alice"}
ENTRA_APP = {"aud": APP, "oid": "daemon", "sub": "daemon", "azp": "a-client", "azpacr": "1"}
COGNITO_USER = {"aud": None, "token_use": "access", "client_id": "1app", "username": "alice"}

# For each provider: its issuer, what precedes a scope in a request, and a token's other claims.
PROVIDERS = {
    "entra": (ENTRA, f"{URL}/", lambda s: {**ENTRA_USER, "azp": "a-client", "scp": " ".join(s)}),
    "auth0": (
        "https://example.eu.auth0.com/",
        "",
        lambda s: {"aud": [URL, "https://example.eu.auth0.com/userinfo"], "scope": " ".join(s)},
    ),
    "okta": (
        "https://example.okta.com/oauth2/aus1",
        "",
        lambda s: {"aud": URL, "ver": 1, "cid": "0oa1", "uid": "00u1", "scp": s},
    ),
    "keycloak": (
        "https://keycloak.example.com/realms/staff",
        "",
        lambda s: {"aud": [URL, APP], "typ": "Bearer", "azp": "claude", "scope": " ".join(s)},
    ),
    "cognito": (
        COGNITO,
        f"{URL}/",
        lambda s: {**COGNITO_USER, "scope": " ".join(f"{URL}/{scope}" for scope in s)},
    ),
}


class Mock:
    """Stands in for the provider that a verifier names."""

    def __init__(self, issuer, auth):
        self.issuer, self.auth, self.forms = issuer, auth, []
        auth.jwks_url, auth.token_url = f"{issuer.origin}/keys", f"{issuer.origin}/token"
        issuer.keys = [jwk("first", "RS256")]
        issuer.routes["/token"] = self._exchange

    def token(self, aud, **claims):
        return self.issuer.token(aud, algorithm="RS256", iss=self.auth.issuer, **claims)

    def _exchange(self, request):
        self.forms.append(dict(parse_qsl(request.body.decode())))
        return {"token_type": "Bearer", "expires_in": 3269, "access_token": "exchanged"}


@pytest.fixture
def recipe(issuer, monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    return lambda name: Mock(issuer, example("auth_providers")[name]())


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("name", PROVIDERS)
async def test_a_client_that_asks_as_it_is_told_can_call_a_scoped_tool(recipe, name, era):
    (issuer, prefix, claims), mock = PROVIDERS[name], recipe(name)
    mcp = MCPServer("notes", auth=mock.auth, public_url=URL)
    mcp.tool(name="read", scopes=["notes.read"])(lambda: "read")

    @mcp.tool(scopes=["notes.write"])
    async def write(ctx: Context) -> str:
        return ctx.caller.subject

    transport = httpx2.ASGITransport(mcp.asgi_app())
    async with Peer(URL, transport=transport) as stranger:
        told = challenge(await stranger.post("tools/list"))
        metadata = (await stranger.http.get(told["resource_metadata"])).json()
    assert metadata["authorization_servers"] == [issuer]
    assert told["scope"].split() == metadata["scopes_supported"] == [prefix + s for s in BOTH]
    async with Peer(URL, mock.token(**claims(BOTH[:1])), era, transport=transport) as peer:
        assert await peer.text("read") == "read"
        refused = await peer.post("tools/call", {"name": "write"})
        assert refused.status_code == 403
        assert f"{prefix}notes.write" in challenge(refused)["scope"].split()
        peer.token = mock.token(**claims(BOTH))
        assert await peer.text("write") == "alice"


@pytest.mark.parametrize("name", ["auth0", "okta", "keycloak"])
async def test_the_recipes_that_follow_the_rfc_exchange_tokens(recipe, gate_for, name):
    mock = recipe(name)
    token = mock.token(**PROVIDERS[name][2](BOTH))
    caller = await gate_for(mock.auth).authenticate(bearer(token))
    assert await caller.upstream("calendar", ["events.read"]) == "exchanged"
    assert [(f["subject_token"], f["audience"]) for f in mock.forms] == [(token, "calendar")]


@pytest.mark.parametrize(
    ("scopes", "asked"),
    [
        ([], f"{GRAPH}/.default"),
        (["Mail.Read", f"{GRAPH}/User.Read"], f"{GRAPH}/Mail.Read {GRAPH}/User.Read"),
    ],
)
async def test_entra_is_asked_on_behalf_of_the_user(recipe, gate_for, scopes, asked):
    mock = recipe("entra")
    token = mock.token(**ENTRA_USER, scp="notes.read")
    caller = await gate_for(mock.auth).authenticate(bearer(token))
    assert await caller.upstream(GRAPH, scopes) == "exchanged"
    assert mock.forms == [
        {
            "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
            "client_id": APP,
            "client_secret": ENVIRONMENT["CLIENT_SECRET"],
            "assertion": token,
            "scope": asked,
            "requested_token_use": "on_behalf_of",
        }
    ]


async def test_entras_first_version_is_asked_for_a_resource(issuer, gate_for):
    options = {"audience": f"api://{APP}", "client_id": APP, "client_secret": "s3cret"}
    mock = Mock(issuer, JWTAuth(f"https://sts.windows.net/{TENANT}/", **options))
    token = mock.token(f"api://{APP}", ver="1.0", appid="a-client", scp="notes.read")
    await (await gate_for(mock.auth).authenticate(bearer(token))).upstream(GRAPH, [])
    assert (mock.forms[0]["resource"], mock.forms[0]["assertion"]) == (GRAPH, token)


async def test_entras_demand_for_a_second_factor_is_passed_on(recipe, issuer, gate_for):
    mock = recipe("entra")
    said = {"error": "interaction_required", "error_description": "AADSTS50079: Enroll.\r\nTrace"}
    issuer.routes["/token"] = lambda request: request.answer(400, json.dumps(said).encode())
    token = mock.token(**ENTRA_USER, scp="notes.read")
    with pytest.raises(ToolError, match=r"AADSTS50079.*must sign in again"):
        await (await gate_for(mock.auth).authenticate(bearer(token))).upstream(GRAPH, [])


@pytest.mark.parametrize(
    ("claims", "held"),
    [
        ({**ENTRA_USER, "scp": "a b"}, {"a", "b"}),
        ({**ENTRA_USER, "scp": "a", "roles": ["Admin"]}, {"a", "role:Admin"}),
        ({**ENTRA_APP, "roles": ["a"]}, {"a", "role:a"}),
        ({**ENTRA_APP, "oid": None, "idtyp": "app", "roles": ["a"]}, {"a", "role:a"}),
        (ENTRA_APP, "Grant the application an app role"),
        (ENTRA_USER, "it is an ID token"),
        ({**ENTRA_USER, "roles": ["Admin"]}, "it is an ID token"),
        ({**ENTRA_USER, "oid": None, "roles": ["Admin"], "nonce": "n"}, "it is an ID token"),
    ],
)
async def test_what_an_entra_token_holds(issuer, gate_for, caplog, claims, held):
    mock = Mock(issuer, JWTAuth(ENTRA, audience=APP))
    gate, token = gate_for(mock.auth), mock.token(**claims)
    if isinstance(held, set):
        assert (await gate.authenticate(bearer(token))).scopes == held
    else:
        assert (await status(gate, token), held in caplog.text) == (401, True)


@pytest.mark.parametrize(
    ("issuer_url", "audience", "scopes", "advertised"),
    [
        (ENTRA, APP, [], [f"{URL}/.default"]),
        (ENTRA, APP, ["role:Admin"], [f"{URL}/.default"]),
        (ENTRA, APP, ["a", "role:Admin"], [f"{URL}/a"]),
        (ENTRA, [APP, f"api://{APP}"], ["a"], [f"api://{APP}/a"]),
        (ENTRA, [APP, f"api://{APP}", URL], ["a"], [f"{URL}/a"]),
        (f"https://{TENANT}.ciamlogin.com/{TENANT}/v2.0", APP, ["a"], [f"{URL}/a"]),
        (COGNITO, None, ["a", "notes/b", "openid"], [f"{URL}/a", "notes/b", "openid"]),
        (COGNITO.replace("//", "//issuer-"), None, ["a"], [f"{URL}/a"]),
        ("https://login.microsoftonline.com.example.com/", APP, ["a"], ["a"]),
    ],
)
async def test_what_clients_are_told_to_ask_for(gate_for, issuer_url, audience, scopes, advertised):
    gate = gate_for(JWTAuth(issuer_url, audience=audience), scopes=scopes)
    assert json.loads(gate.metadata())["scopes_supported"] == advertised


@pytest.mark.parametrize(
    ("audience", "claims", "held"),
    [
        (None, {"scope": f"{URL}/a other/b"}, {"a", f"{URL}/a", "other/b"}),
        (None, {"aud": URL, "scope": "openid"}, {"openid"}),
        ("notes", {"scope": "notes/a"}, {"a", "notes/a"}),
        ("1app", {"scope": f"openid {URL}/a"}, {"openid", "a", f"{URL}/a"}),
        (None, {"scope": "aws.cognito.signin.user.admin"}, None),
        (None, {"scope": f"{URL}/admin/a {URL}2/a {URL}"}, None),
        (None, {"aud": "https://other.example.com", "scope": f"{URL}/a"}, None),
        ("2app", {"scope": "openid"}, None),
        ("1app", {"aud": "https://other.example.com", "scope": "openid"}, None),
        ("1app", {"aud": "1app", "client_id": None, "token_use": "id"}, None),
    ],
)
async def test_whom_a_cognito_token_is_for(issuer, gate_for, audience, claims, held):
    mock = Mock(issuer, JWTAuth(COGNITO, audience=audience))
    gate, token = gate_for(mock.auth), mock.token(**COGNITO_USER | claims)
    if held:
        assert (await gate.authenticate(bearer(token))).scopes == held
    else:
        assert await status(gate, token) == 401


async def test_another_issuers_token_needs_an_aud_and_gets_nothing_from_roles(issuer, gate_for):
    gate = gate_for(JWTAuth(issuer.url, audience=[URL, "1app"]))
    assert await status(gate, issuer.token(None, client_id="1app", scope=f"{URL}/a")) == 401
    assert not (await gate.authenticate(bearer(issuer.token(URL, roles=["a"])))).scopes
