import os

from tercet import Client, IdentityProvider, OAuth


async def as_me(url: str) -> str:
    async with Client(url, auth=OAuth()) as client:
        return (await client.call_tool("whoami")).text


async def as_a_service(url: str) -> str:
    auth = OAuth(
        client_credentials=True,
        issuer=os.environ["ISSUER"],
        client_id="nightly",
        client_secret=os.environ["CLIENT_SECRET"],
    )
    async with Client(url, auth=auth) as client:
        return (await client.call_tool("whoami")).text


async def as_an_employee(url: str, id_token: str) -> str:
    company = IdentityProvider(os.environ["COMPANY_ISSUER"], id_token=id_token, client_id="desk")
    auth = OAuth(
        identity_provider=company,
        issuer=os.environ["ISSUER"],
        client_id="desk",
        client_secret=os.environ["CLIENT_SECRET"],
    )
    async with Client(url, auth=auth) as client:
        return (await client.call_tool("whoami")).text
