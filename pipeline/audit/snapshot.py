"""Copies a shard's `state` as it was after one step, while the shard goes on writing to it."""

import time
from typing import Protocol

from confluent_kafka.admin import OffsetSpec
from msgspec import DecodeError, msgpack

from pipeline.audit.log import SILENT, HistoryLog, ReadProgress
from pipeline.errors import Unavailable
from pipeline.processor.checkpoint import Checkpoint
from pipeline_state.store import keys


class Records(Protocol):
    def put(self, key: bytes, value: bytes | None) -> None: ...


class Snapshot:
    """Keeps the records whose keys have one of these prefixes."""

    def __init__(self, log: HistoryLog, shard: int, records: Records, prefixes: tuple[bytes, ...]) -> None:
        self.records, self._prefixes = records, prefixes
        self.checkpoint = Checkpoint()
        self.ends_in_checkpoint = True
        self._log, self._shard, self._topic = log, shard, log.namespace.topics.state
        self._next_offset = 0
        self._began = 0.0

    def take(self, progress: ReadProgress) -> None:
        """Reads the shard's partition into `records`.

        Compaction may drop a record before it is read, for a newer one beyond the end that was chosen.
        So this reads on from there to the new end, until it gets a stretch that compaction has not reached:
        one that still has every step's checkpoint, although they all share a key.
        """
        self._began = time.monotonic()
        self._next_offset = self._log.offsets(self._topic, [self._shard], OffsetSpec.earliest())[self._shard]
        span = self._unread()
        progress.begin(f"Reading shard {self._shard}'s state", len(span))
        self._read(span, progress)
        self._read_clear(progress)

    def advance_to(self, step: int, patience_seconds: float) -> None:
        """Moves the copy on to the end of that step, or further if compaction has come so far."""
        if not self._read(self._unread(patience_seconds), SILENT, step):
            self._read(self._unread(), SILENT)
            self._read_clear(SILENT)
        self._check_time()

    def _read_clear(self, progress: ReadProgress) -> None:
        while not self._read(self._unread(), progress):
            pass
        self._check_time()

    def _check_time(self) -> None:
        if (time.monotonic() - self._began) * 1000 > self._log.tombstones_last_ms:
            raise Unavailable(
                f"Reading {self._topic} took longer than its tombstones last, so deleted jobs may seem to "
                "exist. Run this nearer to the brokers."
            )

    def has_reached(self, step: int, patience_seconds: float) -> bool:
        """Whether the shard has committed that step by now. The copy stays as it is."""
        messages = self._log.messages({self._shard: self._unread(patience_seconds)}, self._topic)
        checkpoints = (_checkpoint(each.value()) for each in messages if each.key() == keys.CHECKPOINT)
        return any(found is not None and found.step >= step for found in checkpoints)

    def _unread(self, patience_seconds: float = 1) -> range:
        ends = self._log.committed_ends(self._topic, [self._shard], patience_seconds)
        return range(self._next_offset, ends[self._shard])

    def _read(self, span: range, progress: ReadProgress, last_step: int | None = None) -> bool:
        """Copies a stretch, as far as `last_step`, and returns whether it had every step's checkpoint."""
        is_whole = True
        for message in self._log.messages({self._shard: span}, self._topic, progress):
            key = message.key() or b""
            checkpoint = _checkpoint(message.value()) if key == keys.CHECKPOINT else None
            self.ends_in_checkpoint = checkpoint is not None
            if checkpoint is not None:
                is_whole &= checkpoint.step == self.checkpoint.step + 1
                self.checkpoint = checkpoint
                if last_step is not None and checkpoint.step >= last_step:
                    self._next_offset = (message.offset() or 0) + 1
                    return is_whole
            elif key.startswith(self._prefixes):
                self.records.put(key, message.value())
        self._next_offset = span.stop
        return is_whole


def _checkpoint(value: bytes | None) -> Checkpoint | None:
    try:
        return msgpack.decode(value or b"", type=Checkpoint)
    except DecodeError:
        return None
