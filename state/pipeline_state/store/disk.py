"""The ordered key-value storage that a store sits on."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from typing import Protocol

Change = tuple[bytes, bytes | None]  # None deletes the key


class OutsideFailure(Exception):
    """The disk or the broker failed. No command is to blame, so the step is dropped and none is rejected."""


class DiskFailure(OutsideFailure):
    """The disk's files are corrupt, or it is full or gone."""


class Disk(Protocol):
    def get(self, key: bytes) -> bytes | None: ...

    def get_many(self, keys: list[bytes]) -> list[bytes | None]: ...

    def scan(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Keys from `start` up to but not including `stop`, in order, with their values."""

    def keys_backwards(self, start: bytes, stop: bytes) -> Iterator[bytes]:
        """The keys that `scan` gives, last first."""

    def write(self, changes: Iterable[Change]) -> None:
        """Makes all of the changes or none."""

    def shrink(self) -> None:
        """Frees the memory that only makes it faster."""


class MemoryDisk:
    """A disk in memory, for the test harness and the simulation."""

    def __init__(self) -> None:
        self.values: dict[bytes, bytes] = {}
        self._keys: list[bytes] = []

    def get(self, key: bytes) -> bytes | None:
        return self.values.get(key)

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        return [self.get(key) for key in keys]

    def scan(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
        for index in range(bisect_left(self._keys, start), bisect_left(self._keys, stop)):
            key = self._keys[index]
            yield key, self.values[key]

    def keys_backwards(self, start: bytes, stop: bytes) -> Iterator[bytes]:
        for index in reversed(range(bisect_left(self._keys, start), bisect_left(self._keys, stop))):
            yield self._keys[index]

    def write(self, changes: Iterable[Change]) -> None:
        for key, value in changes:
            if value is not None:
                if key not in self.values:
                    insort(self._keys, key)
                self.values[key] = value
            elif self.values.pop(key, None) is not None:
                del self._keys[bisect_left(self._keys, key)]

    def shrink(self) -> None:
        pass
