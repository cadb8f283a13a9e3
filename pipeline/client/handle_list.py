"""The handles of a bulk. Each is made when it is asked for, so a million cost little more than their ids."""

from collections.abc import Collection, Sequence
from typing import Any, TypeVar, overload

from pipeline.client.connection import Connection
from pipeline.client.handles import Handle
from pipeline.kinds.kind import Kind

R = TypeVar("R")


class HandleList(Sequence[Handle[R]]):
    def __init__(self, connection: Connection, send_id: int) -> None:
        self._connection = connection
        self._send_id = send_id
        self._resends: dict[int, int] = {}  # by position: the send ids that are not the bulk's
        self._queues: list[str] = []
        self._ids: list[str] = []
        self._kinds: list[Kind[..., Any] | None] = []

    def add(self, queue: str, job_id: str, send_id: int, kind: Kind[..., Any] | None) -> int:
        if send_id != self._send_id:
            self._resends[len(self._ids)] = send_id
        self._queues.append(queue)
        self._ids.append(job_id)
        self._kinds.append(kind)
        return len(self._ids) - 1

    def without(self, indexes: Collection[int]) -> Sequence[Handle[R]]:
        return [self[index] for index in range(len(self)) if index not in indexes] if indexes else self

    def __len__(self) -> int:
        return len(self._ids)

    @overload
    def __getitem__(self, index: int) -> Handle[R]: ...

    @overload
    def __getitem__(self, index: slice) -> list[Handle[R]]: ...

    def __getitem__(self, index: int | slice) -> Handle[R] | list[Handle[R]]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        position = range(len(self))[index]
        send_id = self._resends.get(position, self._send_id)
        return Handle(self._connection, self._queues[index], self._ids[index], send_id, self._kinds[index])

    def __repr__(self) -> str:
        return f"<{len(self):,} handles>"
