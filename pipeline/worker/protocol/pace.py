"""Says how many jobs a worker fetches ahead: none if they are slow, thousands if they are instant."""

from dataclasses import dataclass

from pipeline.worker.protocol.session import START_WITHIN_SECONDS

AHEAD_SECONDS = 0.25
MOST_JOBS = 12_000  # enough to keep a worker and its shard busy at once

_WINDOW_SECONDS = 0.5
_GROWTH = 8  # so a few instant jobs do not draw thousands of slow ones
_SMOOTHING = 0.05
_TRIP_SECONDS = 0.002


@dataclass(slots=True)
class _Window:
    number: int = 0
    finished: int = 0
    quick: int = 0  # those that ran for less than `AHEAD_SECONDS`
    quick_seconds: float = 0
    finished_behind: int = 0  # those that finished while other jobs waited for a slot
    seconds_behind: float = 0


class Pace:
    def __init__(self) -> None:
        self._mean_seconds: float | None = None
        self._latest, self._earlier = _Window(), _Window()
        self._behind_since: float | None = None

    def note(self, seconds: float, now: float, *, is_behind: bool) -> None:
        """Counts a run that has just finished. `is_behind` says that other jobs wait for a slot."""
        mean, window, earlier = self._mean_seconds, self._latest, self._earlier
        if seconds < AHEAD_SECONDS:
            # These count by their mean, since the last to end are those that waited for the core.
            window.quick += 1
            window.quick_seconds += seconds
            seconds = (window.quick_seconds + earlier.quick_seconds) / (window.quick + earlier.quick)
        self._mean_seconds = seconds if mean is None else mean + (seconds - mean) * _SMOOTHING
        window.finished += 1
        # After a longer gap, the jobs that waited then have been handed back.
        if is_behind and self._behind_since is not None and now - self._behind_since < START_WITHIN_SECONDS:
            window.finished_behind += 1
            window.seconds_behind += now - self._behind_since
        self._behind_since = now if is_behind else None

    def prefetch(self, slots: int, now: float) -> int:
        if (number := int(now / _WINDOW_SECONDS)) != self._latest.number:
            self._latest, self._earlier = _Window(number), self._latest
        if self._mean_seconds is None:
            return 0
        by_speed = AHEAD_SECONDS * slots / max(self._mean_seconds, 1e-6)
        by_growth = _GROWTH * (self._latest.finished + self._earlier.finished)
        return int(min(by_speed, by_growth, self._most_in_time(), MOST_JOBS))

    def line_ahead(self) -> int:
        """How many jobs of a line to fetch ahead. They run in turn, with a trip to the broker after each."""
        return 0 if self._mean_seconds is None else int(AHEAD_SECONDS / (self._mean_seconds + _TRIP_SECONDS))

    def _most_in_time(self) -> float:
        """Half of what it could start before having to hand the rest back.

        The length of a run does not tell: slots share a core, and the worker has work between runs.
        """
        finished = self._latest.finished_behind + self._earlier.finished_behind
        seconds = self._latest.seconds_behind + self._earlier.seconds_behind
        return finished / seconds * START_WITHIN_SECONDS / 2 if seconds > 0 else MOST_JOBS
