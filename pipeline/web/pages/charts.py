"""Turns samples into the bars of three charts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from typing import Literal, NamedTuple

from pipeline.web.pages.formats import length_of_time, number
from pipeline.web.pages.sampling import SAMPLE_SECONDS, Activity, Sample

Window = Literal["5m", "15m", "1h"]

BARS = 50

_WINDOW_SECONDS = {"5m": 300, "15m": 900, "1h": 3600}
_ROUND_WAITS_MS = [
    1000 * seconds for seconds in (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600)
]


class Bar(NamedTuple):
    place: int
    height: float  # of 100
    label: str


@dataclass(frozen=True)
class Chart:
    kind: str
    title: str
    unit: str
    latest: str
    top: str
    span: str
    bars: list[Bar]


def charts_of(samples: Sequence[Sample], window: Window, now: float, queue: str | None = None) -> list[Chart]:
    """A young server's charts cover less than the window, so that they are not mostly blank."""
    known_seconds = int(now - samples[0].at) if samples else 0
    bar_seconds = min(
        _WINDOW_SECONDS[window] // BARS, SAMPLE_SECONDS * (known_seconds // BARS // SAMPLE_SECONDS + 1)
    )
    # Bars keep to the clock, and so do not change as they move left.
    last = int(
        (samples[-1].at if samples and now - samples[-1].at < 5 * SAMPLE_SECONDS else now) // bar_seconds
    )
    groups: dict[int, list[tuple[float, Activity]]] = defaultdict(list)
    for sample in samples:
        if sample.at // bar_seconds > last - BARS:
            activity = (sample.seconds, _total(sample, queue))
            for slot in range(
                int((sample.at - sample.seconds) // bar_seconds) + 1, int(sample.at // bar_seconds)
            ):
                groups[slot].append(activity)  # a slow sample leaves no hole
            groups[int(sample.at // bar_seconds)].append(activity)

    def chart(
        kind: str, title: str, unit: str, values: dict[int, float], text: Callable[[float], str]
    ) -> Chart:
        top = (_round_wait if kind == "wait" else _round_rate)(max(values.values(), default=0))
        bars = [
            Bar(
                slot - last + BARS - 1,
                round(100 * value / top, 1),
                f"{datetime.fromtimestamp(slot * bar_seconds, UTC):%X} UTC: {text(value)} {unit}".strip(),
            )
            for slot, value in sorted(values.items())
            if last - BARS < slot <= last
        ]
        latest = text(values[last]) if last in values else "\N{EN DASH}"
        return Chart(kind, title, unit, latest, text(top), length_of_time(1000 * BARS * bar_seconds), bars)

    def rates(field: str) -> dict[int, float]:
        return {
            slot: sum(getattr(each, field) for _, each in group) / sum(seconds for seconds, _ in group)
            for slot, group in groups.items()
        }

    waits: dict[int, float] = {slot: max(each.wait_ms for _, each in group) for slot, group in groups.items()}
    return [
        chart("throughput", "Completed", "per second", rates("completed"), number),
        chart("failures", "Failures", "per second", rates("failed"), number),
        chart("wait", "Oldest wait", "", waits, length_of_time),
    ]


def _total(sample: Sample, queue: str | None) -> Activity:
    if queue is not None:
        return sample.queues.get(queue, Activity())
    completed, failed, waits_ms = zip(Activity(), *sample.queues.values(), strict=True)
    return Activity(sum(completed), sum(failed), max(waits_ms))


def _round_rate(most: float) -> float:
    return float(next(top for power in count() for step in (1, 2, 3, 5) if (top := step * 10**power) >= most))


def _round_wait(most_ms: float) -> float:
    day_ms = 86_400_000
    return next((top for top in _ROUND_WAITS_MS if top >= most_ms), (most_ms // day_ms + 1) * day_ms)
