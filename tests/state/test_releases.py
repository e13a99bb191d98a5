"""Release 0.1.0 itself, taken from this repository's history, on one store with this code."""

import shutil
import subprocess
import sys

import pytest

from tercet import Client
from tests.state.support import SHOP, agree, answered, call, effects, reaches, start, text
from tests.support import ROOT, missing, program

RELEASE = "46013f1"
PAY = call("pay", amount="1.50", cart={"items": ["é"]}, tags=["a"], idempotency_key="k")
REFUSE = call("refuse", idempotency_key="k")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    command = [program("git"), "archive", "--output", folder / "src.zip", RELEASE, "src"]
    if subprocess.run(command, cwd=ROOT, capture_output=True).returncode:
        missing("The repository's history")
    shutil.unpack_archive(folder / "src.zip", folder)
    return folder / "src"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "effects"


@pytest.fixture
def worker(release, store_url, log):
    def worker(age):
        source = release if age == "old" else ROOT / "src"
        env = {"PYTHONPATH": str(source), "TERCET_STORE": store_url, "SHOP_LOG": str(log)}
        return Client([sys.executable, SHOP], env=env, on_question=agree)

    return worker


async def say(client, params):
    return text(await client.request("tools/call", params))


async def confirmed(client):
    return answered(call("close"), await client.request("tools/call", call("close")))


async def test_what_the_release_wrote_is_read_after_an_upgrade(worker, release, log):
    async with worker("old") as old:
        assert (await say(old, call("source"))).startswith(str(release))
        calls = [PAY, REFUSE, await confirmed(old)]
        results = [await say(old, params) for params in calls]
        ids = {}
        for name in ("cart", "wishes", "list", "carts", "order"):
            ids[name] = await say(old, call(f"start_{name}"))
            await say(old, call(f"add_to_{name}", id=ids[name], item="tea"))
        done, cut = await start(old, "count"), await start(old, "count", seconds=600)
        counted = text((await reaches(old, done, "completed"))["result"])
    async with worker("new") as new:
        assert [await say(new, params) for params in calls] == results
        for name, id in ids.items():
            assert await say(new, call(f"add_to_{name}", id=id, item="milk")) == "tea milk"
        assert text((await reaches(new, done, "completed"))["result"]) == counted
        await reaches(new, cut, "failed")
    assert effects(log) == ["paid", "refused", "closed", "counted"]


@pytest.mark.parametrize("ages", [("old", "new"), ("new", "old")], ids="-then-".join)
async def test_both_serve_from_one_store_in_a_rolling_deploy(worker, log, ages):
    async with worker(ages[0]) as first, worker(ages[1]) as second:
        for params in (PAY, REFUSE, await confirmed(first)):
            assert await say(first, params) == await say(second, params)
        for name in ("cart", "wishes", "list", "order"):
            id = await say(first, call(f"start_{name}"))
            await say(second, call(f"add_to_{name}", id=id, item="tea"))
            assert await say(first, call(f"add_to_{name}", id=id, item="milk")) == "tea milk"
        await reaches(second, await start(first, "count"), "completed")
        endless = await start(first, "count", seconds=600)
        await reaches(second, endless, "working")
        await second.request("tasks/cancel", endless)
        await reaches(first, endless, "cancelled")
    assert effects(log) == ["paid", "refused", "closed", "counted"]


@pytest.mark.parametrize("ages", [("old", "new"), ("new", "old")], ids="-then-".join)
async def test_a_question_from_one_can_be_answered_to_the_other(worker, log, ages):
    async with worker(ages[0]) as first, worker(ages[1]) as second:
        yes = await confirmed(first)
        if ages[0] == "old":  # whose state cannot show that the store has lost nothing since
            yes = answered(yes, await second.request("tools/call", yes))
        assert await say(second, yes) == await say(first, yes)
    assert effects(log) == ["closed"]
