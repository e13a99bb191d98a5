import base64

import pytest

from tercet.state.errors import SealError

OLD, NEW = "o" * 32, "n" * 32


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path / 'store.db'}"


async def test_sealed_state_is_unreadable_and_opens_on_another_worker(state, other):
    token = await state.seal(b"the secret answer", bound_to=b"ann", ttl=60)
    await state.close()
    assert b"secret" not in base64.urlsafe_b64decode(token + "==")
    assert await other.unseal(token, bound_to=b"ann") == b"the secret answer"


@pytest.mark.parametrize("secret", ["", NEW])
async def test_every_change_to_a_token_is_refused(url, connect, monkeypatch, secret):
    monkeypatch.setenv("TERCET_SECRET", secret)
    state = connect(url)
    token = await state.seal(b"payload", bound_to=b"ann", ttl=60)
    altered = [token + "A", token + "=", f" {token}", "é", "\ud800"]
    for n, letter in enumerate(token):
        altered += [token[:n], token[:n] + "AB"[letter == "A"] + token[n + 1 :]]
    for text in altered:
        with pytest.raises(SealError, match="altered"):
            await state.unseal(text, bound_to=b"ann")
    for stranger, bound_to in [(state, b"bob"), (connect(url, name="other"), b"ann")]:
        with pytest.raises(SealError, match="another caller, request or server"):
            await stranger.unseal(token, bound_to=bound_to)


async def test_expired_state_says_so(state):
    with pytest.raises(SealError, match="expired"):
        await state.unseal(await state.seal(b"", bound_to=b"", ttl=-1), bound_to=b"")


async def test_a_list_of_secrets_rotates_without_the_store(url, connect, monkeypatch, tmp_path):
    async def worker(secret):
        monkeypatch.setenv("TERCET_SECRET", secret)
        state = connect(url)
        return state, await state.seal(secret.encode(), bound_to=b"", ttl=60)

    _, old_token = await worker(OLD)
    both, both_token = await worker(f"{NEW}, {OLD},")
    new, _ = await worker(NEW)
    assert await both.unseal(old_token, bound_to=b"") == OLD.encode()
    assert await new.unseal(both_token, bound_to=b"")
    with pytest.raises(SealError):
        await new.unseal(old_token, bound_to=b"")
    assert not list(tmp_path.iterdir())


async def test_a_short_secret_is_warned_of_and_not_logged(url, connect, monkeypatch, caplog):
    monkeypatch.setenv("TERCET_SECRET", "hunter2")
    await connect(url).seal(b"", bound_to=b"", ttl=60)
    assert "short enough to guess" in caplog.text
    assert "hunter2" not in caplog.text
