"""The least that a server costs on asyncio, or on uvicorn as it comes: it answers a constant."""

import asyncio
import os

PORT = int(os.environ.get("BENCH_PORT", "0"))
# Every request starts with a prefix of this length, which a reply can start with too.
THROUGH_ID = len(b'{"jsonrpc":"2.0","id":1000000000,')
RESULT = b'"result":{"constant":true}}\n'


async def app(scope, receive, send):
    body = (await receive())["body"][:THROUGH_ID] + RESULT
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def stdio():
    loop = asyncio.get_running_loop()
    ended = loop.create_future()

    def answer():
        if line := os.read(0, 65536):
            os.write(1, line[:THROUGH_ID] + RESULT)
        else:
            loop.remove_reader(0)
            ended.set_result(None)

    loop.add_reader(0, answer)
    await ended


if __name__ == "__main__":
    if PORT:
        import uvicorn

        uvicorn.run(
            app,
            port=PORT,
            loop="uvloop",
            http="httptools",
            lifespan="off",
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )
    else:
        asyncio.run(stdio())
