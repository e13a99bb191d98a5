"""`SignIn` at Google, at Entra and at any other issuer."""

import os

from tercet import SignIn, User

credentials = {"client_id": os.environ["CLIENT_ID"], "client_secret": os.environ["CLIENT_SECRET"]}


def in_our_workspace(user: User) -> list[str] | None:
    return ["notes:read"] if user.claims.get("hd") == "example.com" else None


google = SignIn("google", **credentials, allow=in_our_workspace)


def by_app_role(user: User) -> list[str] | None:
    return user.claims.get("roles") or None


entra = SignIn("entra", **credentials, allow=by_app_role, tenant=os.environ["TENANT_ID"])


def staff(user: User) -> list[str] | None:
    return ["notes:read"] if "staff" in user.groups else None


other = SignIn(os.environ["ISSUER"], **credentials, allow=staff, upstream_scopes=["groups"])
