"""`delay.py SOCKET SECONDS` puts a Unix socket at a distance: it forwards a port on loopback, and prints its address.

All that a client sends arrives so much later.
"""

import asyncio
import sys
from contextlib import closing, suppress


async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, seconds: float) -> None:
    with closing(writer), suppress(ConnectionError):
        while data := await reader.read(2**20):
            await asyncio.sleep(seconds)
            writer.write(data)
            await writer.drain()


async def serve(socket: str, seconds: float) -> None:
    async def connect(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_unix_connection(socket)
        await asyncio.gather(forward(from_client, to_server, seconds), forward(from_server, to_client, 0))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    print(f"Serving 127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], float(sys.argv[2])))
