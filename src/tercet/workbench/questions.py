"""A server's questions, held until someone at a page answers them."""

import asyncio
import secrets
from pathlib import Path

from tercet.audit.catalogue import Json
from tercet.protocol.errors import MCPError
from tercet.workbench.feed import PageFeed

_USER_REJECTED = -1


class Questions:
    def __init__(self, feed: PageFeed) -> None:
        self.transcripts: dict[object, list[Json]] = {}
        """Where calls in flight collect the answers, since a question does not name its call."""
        self._feed = feed
        self._open: dict[str, tuple[Json, asyncio.Future[Json | None]]] = {}

    async def ask(self, method: str, params: Json) -> Json:
        answer: Json | None = {"roots": [{"uri": Path.cwd().as_uri()}]}
        if method != "roots/list":
            answer = await self._put(method, params)
        if answer is None:
            raise MCPError(_USER_REJECTED, "The user refused the request.")
        for transcript in self.transcripts.values():
            transcript.append(answer)
        return answer

    def answer(self, id: str, result: Json | None) -> None:
        if id not in self._open or self._open[id][1].done():
            raise ValueError("That question is no longer open.")
        self._open[id][1].set_result(result)

    async def _put(self, method: str, params: Json) -> Json | None:
        id, reply = secrets.token_hex(8), asyncio.get_running_loop().create_future()
        self._open[id] = {"id": id, "method": method, "params": params}, reply
        try:
            self._publish()
            result: Json | None = await reply
            return result
        finally:
            del self._open[id]
            self._publish()

    def _publish(self) -> None:
        self._feed.state("questions", open=[question for question, _ in self._open.values()])
