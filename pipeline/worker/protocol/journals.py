"""What a worker writes to the journals of one queue's flows, and the pages of them that it still needs."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from pipeline.worker.protocol.run import Run, is_beginning
from pipeline_state.records.commands import EntryWrite, JournalRead
from pipeline_state.records.flows import Entry, JournalPage

OnStored = Callable[[], object]

_ASK_AGAIN_SECONDS = 1.0


class _Write(NamedTuple):
    entry: EntryWrite
    size_bytes: int
    on_stored: OnStored | None


class Writes:
    """Writes on their way to the broker, in order.

    That a step has begun is kept back, as most soon end, unless the flow waits for it to be stored.
    """

    def __init__(self) -> None:
        self.unsent: deque[_Write] = deque()
        self.size_bytes = 0  # of those that the broker has not acknowledged
        self._in_flight: list[_Write] = []
        self._begun: dict[int, dict[str, tuple[EntryWrite, float]]] = {}  # by token and name, with the time

    def add(self, entry: EntryWrite, now: float, on_stored: OnStored | None) -> None:
        if is_beginning(entry) and on_stored is None:
            self._begun.setdefault(entry.token, {})[entry.name] = (entry, now)
        else:
            self._begun.get(entry.token, {}).pop(entry.name, None)
            self._queue(entry, on_stored)

    def release(self, token: int, begun_by: float) -> None:
        """Lets the shard hear of a run's steps that had begun by then, and have not ended."""
        for name, (entry, began) in self._begun.pop(token, {}).items():
            if began <= begun_by:
                self._queue(entry, None)
            else:
                self._begun.setdefault(token, {})[name] = (entry, began)

    def take(self, most_bytes: int) -> tuple[list[EntryWrite], int]:
        """Those for the next report, and their size. One that is larger than `most_bytes` goes alone."""
        size_bytes = 0
        while self.unsent and (not size_bytes or size_bytes + self.unsent[0].size_bytes <= most_bytes):
            size_bytes += self.unsent[0].size_bytes
            self._in_flight.append(self.unsent.popleft())
        return [write.entry for write in self._in_flight], size_bytes

    def acknowledge(self) -> None:
        stored, self._in_flight = self._in_flight, []
        for write in stored:
            self.size_bytes -= write.size_bytes
            if write.on_stored is not None:
                write.on_stored()

    def fail(self) -> None:
        self.unsent.extendleft(reversed(self._in_flight))
        self._in_flight = []

    def _queue(self, entry: EntryWrite, on_stored: OnStored | None) -> None:
        texts = (entry.name, entry.event, entry.traceparent, entry.tracestate)
        size_bytes = 64 + sum(len(text.encode()) for text in texts if text)
        size_bytes += len(entry.result or entry.jobs or b"")
        self.unsent.append(_Write(entry, size_bytes, on_stored))
        self.size_bytes += size_bytes


@dataclass
class _Reading:
    run: Run
    entries: list[Entry]
    cursor: str
    ask_at: float = float("-inf")


class Reads:
    """The runs that have a slot, and wait for the rest of their journals. So slots bound that memory."""

    def __init__(self) -> None:
        self._readings: dict[int, _Reading] = {}  # by token

    def begin(self, run: Run, entries: tuple[Entry, ...], cursor: str) -> None:
        self._readings[run.job.token] = _Reading(run, list(entries), cursor)

    def __contains__(self, run: Run) -> bool:
        return run.job.token in self._readings

    def abandon(self, run: Run) -> bool:
        """Tells whether the run was still waiting for pages."""
        return self._readings.pop(run.job.token, None) is not None

    def are_due(self, now: float) -> bool:
        return bool(self._readings) and any(now >= each.ask_at for each in self._readings.values())

    def take(self, now: float) -> list[JournalRead]:
        due = [reading for reading in self._readings.values() if now >= reading.ask_at]
        for reading in due:
            reading.ask_at = now + _ASK_AGAIN_SECONDS
        return [JournalRead(reading.run.job.token, reading.cursor) for reading in due]

    def receive(self, page: JournalPage) -> Run | None:
        """Returns the run if the page is its last. Its job then carries the whole journal as one page."""
        reading = self._readings.get(page.token)
        if reading is None or page.asked != reading.cursor:
            return None
        reading.entries += page.entries
        if page.cursor is not None:
            reading.cursor, reading.ask_at = page.cursor, float("-inf")
            return None
        run = self._readings.pop(page.token).run
        run.job = replace(run.job, journal=JournalPage(tuple(reading.entries), size_bytes=page.size_bytes))
        return run
