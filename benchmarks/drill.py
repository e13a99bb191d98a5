"""A fault drill: duplicated calls to three workers, while workers and Redis are killed.

    python -m benchmarks.drill [--calls 10000] [--seed 1] [--store sqlite] [--json]

The seed fixes the calls, their duplicates and the faults; the timing is the machine's. Everything
runs on loopback and stops by itself. The exit status is 1 if an effect happened twice, an
acknowledged one was lost, or a call never got an answer.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from tercet import Client, MCPError
from tercet.client.errors import ClientError
from tests.state.support import redis_service
from tests.support import Service, serving

SERVER = Path(__file__).parent / "servers" / "drilled.py"
WORKERS = 3
CALLERS = 48
TIME_LIMIT = 540  # inside the ten minutes for which a repeat gets the recorded result
UNKNOWN = "unknown"
FAILURES = ("effects that happened twice", "acknowledged effects lost", "calls never answered")


@dataclass
class Job:
    """One thing that should happen once, and all that the client was told about it."""

    number: int
    chance: random.Random
    answers: list[str] = field(default_factory=list)
    replay: str | None = None

    def __post_init__(self) -> None:
        tool = self.chance.choice(["keyed", "confirmed", "both", "paused", "paused_keyed"])
        key = {} if tool in ("confirmed", "paused") else {"idempotency_key": f"job-{self.number}"}
        self.params = {"name": tool, "arguments": {"job": self.number, **key}}

    @property
    def receipts(self) -> set[str]:
        return set(self.answers) - {UNKNOWN}


class Drill:
    def __init__(self, workers: list[Service], redis: Service | None, clients: list[Client]):
        self.workers = workers
        self.redis = redis
        self.clients = clients
        self.counts: Counter[str] = Counter()
        self.faults: asyncio.Queue[Service] = asyncio.Queue(1)

    async def run(self, jobs: list[Job], faults: dict[int, Service]) -> None:
        async def work(job: Job) -> None:
            if job.number in faults:
                await self.faults.put(faults[job.number])
            if "idempotency_key" not in job.params["arguments"]:
                # Without a key, only a call that has its state is a duplicate.
                while await self.send(job) is not None:
                    await asyncio.sleep(0.1)
            copies = job.chance.choice([1, 1, 2, 2, 3])
            job.answers += await asyncio.gather(*(self.finish(job) for _ in range(copies)))

        async def replay(job: Job) -> None:
            job.replay = await self.finish(job)

        async with asyncio.TaskGroup() as group:
            wrecker = group.create_task(self.wreck())
            await each(jobs, work)
            await self.faults.join()
            wrecker.cancel()
        # Whatever was acknowledged must be known to processes that have never seen it.
        for service in filter(None, [self.redis, *self.workers]):
            await self.restart(service)
        await each([job for job in jobs if job.receipts], replay)

    async def wreck(self) -> None:
        while True:
            await self.restart(await self.faults.get())
            self.faults.task_done()

    async def restart(self, service: Service) -> None:
        self.counts["Redis kills" if service is self.redis else "worker kills"] += 1
        service.kill()
        await asyncio.to_thread(service.start)

    async def finish(self, job: Job) -> str:
        while (answer := await self.send(job)) is None:
            pass
        return answer

    async def send(self, job: Job) -> str | None:
        """One round, tried on any worker until one answers. None if that was a question."""
        while True:
            self.counts["requests"] += 1
            try:
                result = await job.chance.choice(self.clients).request("tools/call", job.params)
            except (ClientError, MCPError) as error:
                result = {"isError": True, "content": [{"text": str(error)}]}
            if result.get("resultType") == "input_required":
                yes = {"action": "accept", "content": {"confirm": True}}
                job.params = job.params | {
                    "requestState": result["requestState"],
                    "inputResponses": dict.fromkeys(result["inputRequests"], yes),
                }
                return None
            text = result["content"][0]["text"]
            if not result.get("isError"):
                return text
            if "outcome is unknown" in text or "was interrupted" in text:
                return UNKNOWN
            if "altered" in text:  # the store has lost the key that sealed this confirmation
                return "forgotten"
            self.counts["requests that failed and were retried"] += 1
            await asyncio.sleep(0.1)


async def each(jobs, action) -> None:
    remaining = iter(jobs)

    async def caller() -> None:
        for job in remaining:
            await action(job)

    async with asyncio.TaskGroup() as group:
        for _ in range(CALLERS):
            group.create_task(caller())


def tally(jobs: list[Job], effects: str) -> dict[str, int]:
    made, steps = defaultdict(list), Counter()
    for line in effects.splitlines():
        number, step, receipt = line.split()
        made[int(number)].append(receipt)
        steps[number, step] += 1
    acknowledged = [job for job in jobs if job.receipts]
    unknown = [job for job in jobs if job.answers and not job.receipts]
    twice = sum(count > 1 for count in steps.values())
    lost = [
        job
        for job in acknowledged
        if job.receipts != {job.replay} or job.replay not in made[job.number]
    ]
    for job in lost[:10]:
        print(f"Lost: {job.params['name']}, {job.answers}, then {job.replay}", file=sys.stderr)
    unanswered = sum(not job.answers for job in jobs)
    return {
        "calls": len(jobs),
        "acknowledged": len(acknowledged),
        "outcome unknown, effect made": sum(bool(made[job.number]) for job in unknown),
        "outcome unknown, effect not made": sum(not made[job.number] for job in unknown),
        **dict(zip(FAILURES, (twice, len(lost), unanswered), strict=True)),
    }


async def drill(
    folder: Path, *, calls: int, seed: int, faults: int, store: str, limit: float = TIME_LIMIT
) -> dict[str, int]:
    effects = folder / "effects"
    effects.touch()
    jobs = [Job(number, random.Random(f"{seed}/{number}")) for number in range(calls)]
    with ExitStack() as services:
        redis = None
        if store != "sqlite":
            redis = services.enter_context(redis_service(folder, durable=store == "redis"))
        url = redis.url if redis else f"sqlite:///{folder / 'store.db'}"
        env = {"TERCET_STORE": url, "DRILL_EFFECTS": str(effects)}
        workers = [services.enter_context(serving(SERVER, env=env)) for _ in range(WORKERS)]
        chance = random.Random(seed)
        plan = {
            number: redis if redis and turn % 3 == 1 else chance.choice(workers)
            for turn, number in enumerate(sorted(chance.sample(range(calls), faults)))
        }
        async with AsyncExitStack() as stack:
            able = {"era": "modern", "client_capabilities": {"elicitation": {}}}
            clients = [await stack.enter_async_context(Client(w.url, **able)) for w in workers]
            run = Drill(workers, redis, clients)
            try:
                await asyncio.wait_for(run.run(jobs, plan), limit)
            except TimeoutError:
                print(
                    f"Stopped after {limit:g} s; unfinished calls count as failures.",
                    file=sys.stderr,
                )
    return {**run.counts, **tally(jobs, effects.read_text())}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--faults", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--store",
        choices=["redis", "sqlite", "forgetful-redis"],
        default="redis",
        help="forgetful-redis has no persistence, and shows that the drill can fail",
    )
    parser.add_argument("--json", action="store_true")
    options = vars(parser.parse_args())
    as_json = options.pop("json")
    if not 0 <= options["faults"] <= options["calls"]:
        parser.error("--faults must be between 0 and --calls")
    with tempfile.TemporaryDirectory() as folder:
        counts = asyncio.run(drill(Path(folder), **options))
    print(json.dumps(counts) if as_json else "\n".join(f"{n:>8,}  {k}" for k, n in counts.items()))
    return int(any(counts[failure] for failure in FAILURES))


if __name__ == "__main__":
    sys.exit(main())
