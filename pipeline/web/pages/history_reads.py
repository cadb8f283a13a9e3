"""Reads jobs' histories in the background. History has no index, so a page must not wait for a long one."""

import threading
import time
from collections.abc import Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

from pipeline.audit import Timeline
from pipeline.base.threads import start_thread
from pipeline.web.backend import Backend

_PATIENCE_SECONDS = 1.5
_FRESH_SECONDS = 20
_MOST_KEPT = 32
_MOST_AT_ONCE = 3


@dataclass
class _Reading:
    version: Hashable
    timelines: Future[list[Timeline]] = field(default_factory=Future)
    ended_at: float | None = None
    is_shown: bool = False
    earlier: list[Timeline] = field(default_factory=list)  # shown until this reading ends

    def is_stale(self, version: Hashable, is_refresh: bool) -> bool:
        """Whether to read again. Each reading is shown at least once, however fast the job changes."""
        if self.ended_at is None:
            return False
        if not is_refresh and time.monotonic() > self.ended_at + _FRESH_SECONDS:
            return True
        return self.is_shown and (version != self.version or self.timelines.exception() is not None)


class HistoryReads:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._readings: dict[tuple[str, str | None], _Reading] = {}
        self._lock = threading.Lock()

    def timelines(
        self, job_id: str, queue: str | None, version: Hashable, is_refresh: bool
    ) -> tuple[list[Timeline], bool]:
        """What is known, and whether more is to come. `version` changes whenever the job does."""
        reading = self._reading(job_id, queue, version, is_refresh)
        if reading is None or not wait([reading.timelines], _PATIENCE_SECONDS).done:
            return [] if reading is None else reading.earlier, True
        reading.is_shown = True
        return reading.timelines.result(), reading.version != version

    def _reading(
        self, job_id: str, queue: str | None, version: Hashable, is_refresh: bool
    ) -> _Reading | None:
        with self._lock:
            known = self._readings.get((job_id, queue))
            if known is not None and not known.is_stale(version, is_refresh):
                return known
            ended = [place for place, reading in self._readings.items() if reading.ended_at is not None]
            if len(self._readings) - len(ended) >= _MOST_AT_ONCE:
                return None
            for place in ended[:-_MOST_KEPT]:
                del self._readings[place]
            reading = self._readings[job_id, queue] = _Reading(version)
            if known is not None and known.timelines.exception() is None:
                reading.earlier = known.timelines.result()
        start_thread("history", lambda: self._read(reading, job_id, queue), reading.timelines.set_exception)
        return reading

    def _read(self, reading: _Reading, job_id: str, queue: str | None) -> None:
        try:
            reading.timelines.set_result(self._backend.history().job(job_id, queue).timelines)
        finally:
            reading.ended_at = time.monotonic()
