"""One shard's jobs, as its history is read."""

from collections.abc import Iterator

from msgspec.msgpack import Decoder, Encoder

from pipeline.audit.replaying import Replayed, advance
from pipeline.audit.scratch import Scratch
from pipeline_state.records.facts import Fact
from pipeline_state.store import keys

encode = Encoder().encode
decode_replayed = Decoder(Replayed).decode


class Ledger:
    """Holds the jobs that have not been removed, under the keys that the processor stores them by."""

    def __init__(self, scratch: Scratch, *, has_aged: bool) -> None:
        self._jobs = scratch
        self._has_aged = has_aged

    def apply(self, fact: Fact) -> tuple[Replayed | None, str | None]:
        """For a fact with a sequence number: the job after it, and what is wrong with it, if anything."""
        key = keys.job(fact.queue or "", fact.job_id or "")
        after, flaw = advance(self.get(key), fact, has_aged=self._has_aged)
        self._jobs.put(key, None if after is None or after.removed else encode(after))
        return after, flaw

    def get(self, key: bytes) -> Replayed | None:
        value = self._jobs.get(key)
        return None if value is None else decode_replayed(value)

    def items(self) -> Iterator[tuple[bytes, Replayed]]:
        return ((key, decode_replayed(value)) for key, value in self._jobs.items())
