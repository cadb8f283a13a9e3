"""An ordered map that moves to a temporary folder when it outgrows its share of memory."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import gettempdir, mkdtemp
from typing import Self, TypeVar

from pipeline.errors import SetupError
from pipeline_state.store.disk import Disk, OutsideFailure

T = TypeVar("T")

MEMORY_BYTES = 16 * 2**20
_ITEM_BYTES = 150  # what Python adds to a key and its value
_LAST_KEY = b"\xff" * 16


class Scratch:
    def __init__(self) -> None:
        self._recent: dict[bytes, bytes | None] = {}  # None hides what the disk has
        self._size_bytes = 0
        self._disk: Disk | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        with _explained():
            self._cleanup.close()
            if isinstance(error, OutsideFailure):
                raise error

    def get(self, key: bytes) -> bytes | None:
        if self._disk is None or key in self._recent:
            return self._recent.get(key)
        return self._disk.get(key)

    def read(self, key: bytes, decode: Callable[[bytes], T]) -> T | None:
        value = self.get(key)
        return None if value is None else decode(value)

    def put(self, key: bytes, value: bytes | None) -> None:
        """None deletes the key."""
        if key in self._recent:
            self._size_bytes -= _ITEM_BYTES + len(key) + len(self._recent.pop(key) or b"")
        if value is None and (self._disk is None or self._disk.get(key) is None):
            return
        self._recent[key] = value
        self._size_bytes += _ITEM_BYTES + len(key) + len(value or b"")
        if self._size_bytes > MEMORY_BYTES:
            self._spill()

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        """In the order of their keys. Put nothing until the last is read."""
        if self._disk is None:
            return ((key, value) for key, value in sorted(self._recent.items()) if value is not None)
        scan = self._spill().scan(b"", _LAST_KEY)
        return self._cleanup.enter_context(closing(item for item in scan))  # it must end before the disk

    def _spill(self) -> Disk:
        if self._disk is None:
            from pipeline_state.store.rocks import RocksDisk

            with _explained():
                folder = mkdtemp(prefix="pipeline-audit-")
            self._cleanup.callback(shutil.rmtree, folder)
            self._disk = self._cleanup.enter_context(closing(RocksDisk(Path(folder))))
        self._disk.write(self._recent.items())
        self._recent, self._size_bytes = {}, 0
        return self._disk


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (OutsideFailure, OSError) as error:
        raise SetupError(
            f"Cannot keep working files in {gettempdir()} ({error}). Set TMPDIR to a folder with room."
        ) from None
