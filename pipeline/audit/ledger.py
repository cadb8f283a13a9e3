"""One shard's jobs, as its history is read."""

from collections.abc import Iterator

from msgspec.msgpack import Decoder, Encoder

from pipeline.audit.replaying import Replayed, advance
from pipeline.audit.scratch import Scratch
from pipeline_state.records.facts import Fact
from pipeline_state.store import keys

encode = Encoder().encode
decode_replayed = Decoder(Replayed).decode

_MOST_NEWBORNS = 20_000
_SMALL_PAYLOAD_BYTES = 512


class Ledger:
    """Holds the jobs that have not been removed, under the keys that the processor stores them by."""

    def __init__(self, scratch: Scratch, *, has_aged: bool) -> None:
        self._jobs = scratch
        self._has_aged = has_aged
        # Most jobs are removed by their second fact, and soon. Small ones wait for it without being encoded.
        self._newborns: dict[bytes, Replayed] = {}

    def apply(self, fact: Fact) -> tuple[Replayed | None, str | None]:
        """For a fact with a sequence number: the job after it, and what is wrong with it, if anything."""
        key = keys.job(fact.queue or "", fact.job_id or "")
        newborn = self._newborns.pop(key, None)
        before = newborn or self.get(key)
        after, flaw = advance(before, fact, has_aged=self._has_aged)
        if after is None or after.removed:
            if newborn is None:
                self._jobs.put(key, None)
        elif before is None and _is_small(fact):
            self._newborns[key] = after
            if len(self._newborns) > _MOST_NEWBORNS:
                self._settle()
        else:
            self._jobs.put(key, encode(after))
        return after, flaw

    def get(self, key: bytes) -> Replayed | None:
        value = self._jobs.get(key)
        return self._newborns.get(key) if value is None else decode_replayed(value)

    def items(self) -> Iterator[tuple[bytes, Replayed]]:
        self._settle()
        return ((key, decode_replayed(value)) for key, value in self._jobs.items())

    def _settle(self) -> None:
        for key, newborn in self._newborns.items():
            self._jobs.put(key, encode(newborn))
        self._newborns.clear()


def _is_small(fact: Fact) -> bool:
    return fact.sequence == 1 and fact.custom is None and len(fact.payload or b"") <= _SMALL_PAYLOAD_BYTES
