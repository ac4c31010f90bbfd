"""A TCP proxy on loopback that delays traffic as a long link does, and that can break the link."""

import asyncio
from contextlib import asynccontextmanager, suppress
from pathlib import Path


class SlowLink:
    """Forwards connections from `port` to another port or socket on this machine, `delay` seconds later."""

    def __init__(self, upstream, delay):
        self.port = None
        self.delay = delay
        self.down = False
        """While this is set, a new connection is closed at once, as when the server is away."""
        self.bytes_sent = 0
        """How many bytes the clients have sent."""
        self._upstream = upstream
        self._connections = set()

    def drop(self):
        """Break every open connection. The bytes that are on their way are lost."""
        for task in self._connections:
            task.cancel()

    def _connect(self):
        if isinstance(self._upstream, Path):
            return asyncio.open_unix_connection(self._upstream)
        return asyncio.open_connection("127.0.0.1", self._upstream)

    async def _serve(self, reader, writer):
        task, writers = asyncio.current_task(), [writer]
        self._connections.add(task)
        try:
            with suppress(OSError, ExceptionGroup, asyncio.CancelledError):
                if not self.down:
                    far_reader, far_writer = await self._connect()
                    writers.append(far_writer)
                    await self._forward(reader, writer, far_reader, far_writer)
        finally:
            self._connections.discard(task)
            for one in writers:
                one.transport.abort()

    async def _forward(self, reader, writer, far_reader, far_writer):
        up, down = asyncio.Queue(256), asyncio.Queue(256)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._receive(reader, up, from_client=True))
            tasks.create_task(self._receive(far_reader, down, from_client=False))
            tasks.create_task(self._deliver(up, far_writer))
            tasks.create_task(self._deliver(down, writer))

    async def _receive(self, reader, queue, *, from_client):
        data = None
        while data != b"":
            data = await reader.read(2**16)
            self.bytes_sent += len(data) * from_client
            await queue.put((asyncio.get_running_loop().time() + self.delay, data))

    async def _deliver(self, queue, writer):
        while True:
            due, data = await queue.get()
            await asyncio.sleep(due - asyncio.get_running_loop().time())
            if not data:
                return writer.write_eof()
            writer.write(data)
            await writer.drain()


@asynccontextmanager
async def slow_link(upstream, delay=0.0):
    """Run a `SlowLink` until the block ends. Use it as in `server.target(port=link.port)`.

    A link to a socket's file listens on a file beside it, so that no other user gains access.
    """
    link = SlowLink(upstream, delay)
    if isinstance(upstream, Path):
        link.port = upstream.with_suffix(".link")
        listener = await asyncio.start_unix_server(link._serve, link.port)
    else:
        listener = await asyncio.start_server(link._serve, "127.0.0.1", 0)
        link.port = listener.sockets[0].getsockname()[1]
    try:
        yield link
    finally:
        listener.close()
        link.drop()
        await asyncio.gather(*link._connections)
