"""Refreshes, renewals and revocations that overlap, and writes whose replies are lost."""

import asyncio

import pytest

from tercet.state.errors import Unconfirmed
from tercet.state.keyspace import Keyspace
from tests.support import until


@pytest.fixture
def lose_reply(monkeypatch):
    """The store makes a write, but its worker is not told. `meanwhile` runs in between."""

    def lose_reply(after=0, meanwhile=None):
        swap, passed = Keyspace.swap, []

        async def unanswered(self, owner, *others, **options):
            is_made = await swap(self, owner, *others, **options)
            if owner.startswith("sign-in"):
                passed.append(owner)
                if len(passed) == after + 1:
                    if meanwhile:
                        await meanwhile()
                    raise Unconfirmed("The store did not answer.")
            return is_made

        monkeypatch.setattr(Keyspace, "swap", unanswered)

    return lose_reply


@pytest.mark.parametrize("kind", ["github", "openid"])
async def test_a_client_that_refreshes_several_times_at_once_may_keep_any_answer(
    serve, request, store_url, kind
):
    provider = request.getfixturevalue(kind)
    provider.lifetime = 28_800
    ada = await serve(provider, workers=2, store=store_url)
    tokens = await ada.sign_in()
    for kept in (0, 3):
        answers = await asyncio.gather(*(ada.refresh(tokens) for _ in range(4)))
        assert [answer.status_code for answer in answers] == [200] * 4
        tokens = answers[kept].json()
        assert "ada" in (await ada.call(tokens, "at_the_api")).text


async def test_a_copy_that_passed_for_a_retry_is_found_at_the_next_refresh(ada, later):
    first = await ada.sign_in()
    hers, copy = [(await ada.refresh(first)).json() for _ in range(2)]
    later(3000)
    hers = (await ada.refresh(hers)).json()
    later(31)
    assert "used before" in (await ada.refresh(copy)).json()["error_description"]
    assert not await ada.is_accepted(hers["access_token"])


async def test_only_the_latest_refresh_may_be_repeated(ada):
    first = await ada.sign_in()
    third = (await ada.refresh((await ada.refresh(first)).json())).json()
    assert "used before" in (await ada.refresh(first)).json()["error_description"]
    assert not await ada.is_accepted(third["access_token"])


async def test_a_code_or_refresh_token_is_not_spent_by_a_503(ada, lose_reply, later):
    code = (await ada.answer())["code"]
    lose_reply()
    assert (await ada.redeem(code)).status_code == 503
    tokens = (await ada.redeem(code)).json()
    assert await ada.is_accepted(tokens["access_token"])
    lose_reply()
    assert (await ada.refresh(tokens)).status_code == 503
    later(600)
    assert await ada.is_accepted((await ada.refresh(tokens)).json()["access_token"])


async def test_a_retry_that_overtakes_a_503_keeps_its_tokens(ada, lose_reply, later):
    tokens, retried = await ada.sign_in(), []

    async def retry():
        retried.append((await ada.refresh(tokens)).json())

    lose_reply(meanwhile=retry)
    assert (await ada.refresh(tokens)).status_code == 503
    later(600)
    assert (await ada.refresh(retried[0])).is_success


async def test_a_revocation_whose_reply_is_lost_takes_effect_at_once(ada, lose_reply):
    token = (await ada.sign_in())["access_token"]
    assert await ada.is_accepted(token)
    lose_reply()
    assert (await ada.post("/oauth/revoke", token=token)).status_code == 503
    assert not await ada.is_accepted(token)


async def test_a_renewal_that_is_saved_twice_does_not_undo_a_later_one(
    serve, github, visit, lose_reply, later
):
    github.lifetime = 600
    ada = await serve(github, workers=2)
    tokens = await ada.sign_in()
    one, other = (visit(ada.at("/mcp")) for _ in range(2))

    async def renew_again():
        later(590)
        assert "ada" in (await other.call(tokens, "at_the_api")).text

    later(590)
    lose_reply(after=1, meanwhile=renew_again)
    assert "ada" in (await one.call(tokens, "at_the_api")).text
    later(590)
    assert "ada" in (await one.call(tokens, "at_the_api")).text and github.renewals == 3


async def test_a_refresh_leaves_a_running_tools_github_token_alone(ada, github):
    github.lifetime = 28_800
    tokens = await ada.sign_in()
    [held] = github.access
    assert (await ada.refresh(tokens)).is_success and held in github.access


async def test_a_renewal_during_a_refresh_signs_nobody_out(ada, github, later):
    github.lifetime = 600
    tokens, route, renewed = await ada.sign_in(), github.routes["/user"], asyncio.Event()
    loop, seen = asyncio.get_running_loop(), len(github.requests)

    def after_the_renewal(request):
        asyncio.run_coroutine_threadsafe(renewed.wait(), loop).result(10)
        return route(request)

    github.routes["/user"] = after_the_renewal
    refresh = asyncio.create_task(ada.refresh(tokens))
    await until(lambda: "/user" in github.requests[seen:])
    later(590)
    assert "ada" in (await ada.call(tokens, "at_the_api")).text
    renewed.set()
    assert (await refresh).is_success
