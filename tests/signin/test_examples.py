"""The manual's recipes, with each provider's addresses turned to a mock."""

import functools

import pytest

import tercet
from tests.signin.providers import CLIENT_ID, CLIENT_SECRET
from tests.signin.test_providers import TENANT
from tests.support import example


@pytest.fixture(autouse=True)
def credentials(monkeypatch):
    monkeypatch.setenv("CLIENT_ID", CLIENT_ID)
    monkeypatch.setenv("CLIENT_SECRET", CLIENT_SECRET)


async def test_members_of_the_organisation_read_their_own_repositories(start, github, monkeypatch):
    monkeypatch.setenv("GITHUB_API", github.origin)
    monkeypatch.setattr(
        tercet, "SignIn", functools.partial(tercet.SignIn, metadata=github.overrides)
    )
    github.routes["/user/repos"] = lambda request: [
        {"full_name": f"{github.bearer(request)}/notes"}
    ]
    ada = await start(lambda: example("sign_in")["mcp"])
    assert "ada/notes" in (await ada.call(await ada.sign_in(), "recent_repos")).text
    github.organisations = ["another"]
    assert (await ada.answer())["error"] == "access_denied"


@pytest.mark.parametrize(
    ("name", "claim"),
    [
        ("google", {"hd": "example.com"}),
        ("entra", {"roles": ["notes:read"]}),
        ("other", {"groups": ["staff"]}),
    ],
)
async def test_each_recipe_lets_in_only_its_own_people(start, openid, monkeypatch, name, claim):
    monkeypatch.setenv("TENANT_ID", TENANT)
    monkeypatch.setenv("ISSUER", openid.url)
    monkeypatch.setattr(
        tercet, "SignIn", functools.partial(tercet.SignIn, metadata=openid.metadata)
    )
    issuers = {"google": "https://accounts.google.com", "entra": f"{openid.url}/{TENANT}/v2.0"}
    openid.stated = {"iss": issuers.get(name, openid.url), "oid": "object-1"}
    ada = await start(lambda: tercet.MCPServer("notes", auth=example("sign_in_providers")[name]))
    assert (await ada.answer())["error"] == "access_denied"
    openid.stated |= claim
    assert (await ada.sign_in())["scope"] == "notes:read"
