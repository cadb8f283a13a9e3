"""All that a step wants sent. The rules only fill these lists."""

from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline_state.records.base import Record
from pipeline_state.records.commands import Deadline, Enqueue, Origin, ReplyTo, WakeUp
from pipeline_state.records.facts import Fact
from pipeline_state.records.flows import Link
from pipeline_state.records.messages import Answer, JobView, Notice, Offer, Reply


class Refused(NamedTuple):
    """A `rejected` fact, and what is needed to find its bytes. `item` is set for one job of a bulk."""

    fact: Fact
    origin: Origin
    item: tuple[int, Enqueue] | None = None


@dataclass(slots=True)
class Effects:
    # These are part of the step's transaction.
    facts: list[Fact] = field(default_factory=list)
    offers: list[tuple[str, int, Offer]] = field(default_factory=list)  # bucket, partition
    wake_ups: list[tuple[int, WakeUp]] = field(default_factory=list)  # tier
    links: list[Link] = field(default_factory=list)
    deadlines: list[Deadline] = field(default_factory=list)
    dead_letters: list[JobView] = field(default_factory=list)
    refused: list[Refused] = field(default_factory=list)
    unused_blobs: list[str] = field(default_factory=list)
    forwards: list[tuple[str, Record]] = field(default_factory=list)  # a name, whose shard the record is for

    # These are sent once it has committed. Whoever misses one asks again.
    replies: list[tuple[ReplyTo, Reply]] = field(default_factory=list)
    notices: list[tuple[int, Notice]] = field(default_factory=list)  # partition
    answers: list[tuple[int, Answer]] = field(default_factory=list)  # partition

    def only_tell_of_runs(self, most_parts: int) -> bool:
        """Whether they are only facts that nobody waits for: starts, successes and a group's early parts."""
        others = [fact for fact in self.facts if fact.fact not in ("started", "completed")]
        return (
            self == Effects(self.facts)
            and len(others) <= most_parts
            and all(fact.entry is not None and fact.entry.state == "staging" for fact in others)
        )
