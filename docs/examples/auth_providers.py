"""The settings for each provider in docs/providers.md."""
# ruff: noqa: RET504

import os

from tercet import JWTAuth


def entra() -> JWTAuth:
    auth = JWTAuth(
        f"https://login.microsoftonline.com/{os.environ['TENANT_ID']}/v2.0",
        client_id=os.environ["CLIENT_ID"],
        client_secret=os.environ["CLIENT_SECRET"],
    )
    return auth


def auth0() -> JWTAuth:
    auth = JWTAuth(
        f"https://{os.environ['AUTH0_DOMAIN']}/",
        client_id=os.environ["CLIENT_ID"],
        client_secret=os.environ["CLIENT_SECRET"],
    )
    return auth


def okta() -> JWTAuth:
    servers = f"https://{os.environ['OKTA_DOMAIN']}/oauth2"
    auth = JWTAuth(
        f"{servers}/{os.environ['NOTES_SERVER_ID']}",
        required_scopes=["notes.read"],
        client_id=os.environ["CLIENT_ID"],
        client_secret=os.environ["CLIENT_SECRET"],
        token_url=f"{servers}/{os.environ['CALENDAR_SERVER_ID']}/v1/token",
    )
    return auth


def keycloak() -> JWTAuth:
    auth = JWTAuth(
        f"https://keycloak.example.com/realms/{os.environ['REALM']}",
        required_scopes=["notes.read"],
        client_id=os.environ["CLIENT_ID"],
        client_secret=os.environ["CLIENT_SECRET"],
    )
    return auth


def cognito() -> JWTAuth:
    auth = JWTAuth(
        f"https://cognito-idp.{os.environ['REGION']}.amazonaws.com/{os.environ['POOL_ID']}",
        required_scopes=["notes.read"],
    )
    return auth
