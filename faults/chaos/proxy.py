"""Stands between clients and brokers, so that one process's connections can be cut and not another's."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Literal

from pipeline.embedded.listeners import LOOPBACK

# reset: connections close. silent: no byte passes. deaf: requests pass, and answers do not.
Cut = Literal["reset", "silent", "deaf"]
EVERYONE = "*"

_HEADER_BYTES = 14  # of a Kafka request, up to and including the length of its client id
_LOOK_SECONDS = 0.05


class Proxy:
    """It knows a connection by the `client.id` in its first request, and by its broker's name."""

    def __init__(self) -> None:
        self._cuts: dict[str, Cut] = {}
        self._loop = asyncio.new_event_loop()
        self._servers: list[asyncio.Server] = []
        self._connections: set[asyncio.Task[None]] = set()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self._thread.start()

    def forward(self, broker: str, port: int) -> int:
        """Returns the port that leads to the given one."""
        listening = asyncio.start_server(partial(self._accept, broker, port), LOOPBACK, 0, backlog=1024)
        self._servers.append(asyncio.run_coroutine_threadsafe(listening, self._loop).result())
        return int(self._servers[-1].sockets[0].getsockname()[1])

    @contextmanager
    def cutting(self, name: str, cut: Cut) -> Iterator[None]:
        """What was held back arrives afterwards, however late."""
        self._cuts[name] = cut
        try:
            yield
        finally:
            del self._cuts[name]

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _close(self) -> None:
        for server in self._servers:
            server.close()
        for connection in self._connections:
            connection.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _accept(
        self, broker: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        connection = self._loop.create_task(self._serve(broker, port, reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)

    async def _serve(
        self, broker: str, port: int, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter
    ) -> None:
        with suppress(OSError, asyncio.IncompleteReadError), closing(to_client):
            header = await from_client.readexactly(_HEADER_BYTES)
            client_id = await from_client.readexactly(int.from_bytes(header[-2:]))
            names = (client_id.decode(), broker, EVERYONE)
            await self._pass_cuts(names, ("silent",))
            from_broker, to_broker = await asyncio.open_connection(LOOPBACK, port)
            with closing(to_broker):
                to_broker.write(header + client_id)
                await asyncio.gather(
                    self._copy(from_client, to_broker, names, ("silent",)),
                    self._copy(from_broker, to_client, names, ("silent", "deaf")),
                )

    async def _copy(
        self,
        source: asyncio.StreamReader,
        target: asyncio.StreamWriter,
        names: tuple[str, ...],
        held_by: tuple[Cut, ...],
    ) -> None:
        try:
            with suppress(OSError):
                while data := await source.read(2**18):
                    await self._pass_cuts(names, held_by)
                    target.write(data)
                    await target.drain()
        finally:
            target.close()

    async def _pass_cuts(self, names: tuple[str, ...], held_by: tuple[Cut, ...]) -> None:
        while self._cuts:
            cuts = {self._cuts.get(name) for name in names}
            if "reset" in cuts:
                raise ConnectionResetError
            if cuts.isdisjoint(held_by):
                return
            await asyncio.sleep(_LOOK_SECONDS)
