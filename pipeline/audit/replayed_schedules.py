"""Rebuilds a shard's run-time schedules from their facts, and compares them with the stored ones."""

from collections.abc import Iterator

from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import replace

from pipeline.audit.journal_checks import Unequal
from pipeline.audit.scratch import Scratch
from pipeline_state.model.timetable import evolved
from pipeline_state.records.facts import Fact
from pipeline_state.records.lifecycle import SCHEDULE_FACTS
from pipeline_state.records.schedules import Schedule
from pipeline_state.store import keys

# What decides the ticks and their jobs. An import's facts have no more than these.
_COMPARED = ("queue", "timing", "next_at", "paused", "entry")


class _Replayed(Struct, array_like=True):
    schedule: Schedule
    lacks_payload: bool


_decode = msgpack.Decoder(_Replayed).decode


class ReplayedSchedules:
    """If older history `has_aged` out, a schedule is known only from its next `schedule_set` on."""

    def __init__(self, scratch: Scratch, *, has_aged: bool) -> None:
        self._scratch, self._has_aged = scratch, has_aged

    def apply(self, fact: Fact) -> None:
        if not fact.run_time or fact.fact not in SCHEDULE_FACTS:
            return
        key = keys.schedule(fact.schedule or "", run_time=True)
        old = self._scratch.read(key, _decode)
        if old is None and fact.fact != "schedule_set":
            return
        lacks_payload = fact.redacted if old is None or fact.fact == "schedule_set" else old.lacks_payload
        try:
            new = evolved(None if old is None else old.schedule, fact)
        except DecodeError:
            new = None  # the comparison then says that history lacks it
        self._scratch.put(key, None if new is None else msgpack.encode(_Replayed(new, lacks_payload)))

    def compare(self, key: bytes, stored: Schedule) -> Iterator[Unequal]:
        if (replayed := self._scratch.read(key, _decode)) is None:
            if not self._has_aged:
                yield Unequal(f"the presence of schedule {stored.name!r}", "absent", "present")
            return
        if replayed.lacks_payload and (entry := stored.entry) is not None:
            stored = replace(stored, entry=replace(entry, job=replace(entry.job, payload_base64=None)))
        for field in _COMPARED:
            history, state = getattr(replayed.schedule, field), getattr(stored, field)
            # A pause may be older than all of history.
            if history != state and not (field == "paused" and self._has_aged and stored.paused):
                yield Unequal(f"the {field} of schedule {stored.name!r}", history, state)

    def missing_from(self, stored: Scratch) -> Iterator[Unequal]:
        for key, value in self._scratch.items():
            if stored.get(key) is None:
                name = _decode(value).schedule.name
                yield Unequal(f"the presence of schedule {name!r}", "present", "absent")
