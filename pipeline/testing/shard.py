"""A processor and its topics in memory: one shard machine, which steps when it is called."""

import threading
from bisect import insort
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Self, TypeVar

from msgspec.structs import replace

from pipeline.base.durations import now_ms
from pipeline.processor.host import InputTopic, StateEnd
from pipeline.processor.inbox import Feed, Inbox
from pipeline.processor.incoming import Incoming
from pipeline.processor.machine import ShardMachine
from pipeline.processor.outgoing import Outgoing
from pipeline.processor.step import Stepper
from pipeline.wire.codec import Codec
from pipeline.wire.topics import Topics
from pipeline_state.commands.namespace import LocalNamespace, Question
from pipeline_state.engine import Command, Engine
from pipeline_state.model.blame import RuleFailed
from pipeline_state.model.state import State
from pipeline_state.records.base import Record
from pipeline_state.records.commands import Control, Enqueue, Report
from pipeline_state.records.effects import Effects
from pipeline_state.records.policies import Policies
from pipeline_state.store.disk import Change, MemoryDisk

TOPICS = Topics("harness")
_CODEC = Codec()
_TOPIC_OF = {Report: TOPICS.outcomes, Control: TOPICS.control}

_Place = tuple[int, int, str]  # priority, arrival and id

T = TypeVar("T", bound=Record)


def over_the_wire(record: T) -> T:
    """Encodes and decodes a record, since what Avro cannot carry must fail in a test too."""
    return _CODEC.decode(_CODEC.encode(record), (type(record),))


def names_instant(jobs: Iterable[Enqueue]) -> bool:
    return any(job.ready_at is not None or job.expires_at is not None for job in jobs)


class _Storage:
    """A disk that is never lost, and so a `state` topic that need keep nothing."""

    def __init__(self) -> None:
        self._disk = MemoryDisk()

    def end(self) -> StateEnd:
        return StateEnd(TOPICS.state, 0, 0)

    def read(self, start: int | None, end: int) -> Iterator[Sequence[Change]]:
        return iter(())

    def first_record_from(self, offset: int) -> int:
        return offset

    def exists(self) -> bool:
        return False

    def open(self) -> MemoryDisk:
        return self._disk

    def close(self) -> None:
        """It holds no handle."""

    delete = close


class LocalShard:
    """The machine's driver and its `Host`. It is safe across threads. Hold `lock` to read `state`."""

    topics, shards = TOPICS, 1
    outages: tuple[type[Exception], ...] = ()

    def __init__(self, start_at: int | None, codec: Codec = _CODEC) -> None:
        self._follows_real_instants = start_at is None
        self.now = now_ms() if start_at is None else start_at
        self.codec = codec
        self.state_log = self.folder = _Storage()
        self.lock = threading.RLock()
        self.urgency = Urgency(lambda: self.state)
        self.observers: list[Callable[[Effects], None]] = [self.urgency.note]
        self.looks: deque[Callable[[], bool]] = deque()  # see `Substitute.before_steps`
        self._is_looking = False
        self.machine = ShardMachine(0, self, linger_ms=0)
        self._namespace = LocalNamespace()
        self._unread: defaultdict[str, deque[Incoming]] = defaultdict(deque)  # for the next opening
        self._feeds: dict[str, Feed] = {}
        self._offsets = count()
        self._outcome: Effects | Exception | None = None  # of the machine's last step
        self._step()

    @property
    def state(self) -> State:
        return self._stepper.engine.state

    def adopt(self, policies: Policies) -> None:
        with self.lock:
            self._namespace.policies = replace(policies, version=self._namespace.policies.version + 1)
            self.step()

    def append(self, topic: str, value: bytes | None) -> None:
        """Puts a record on an input topic, for the next step."""
        record = Incoming(topic, 0, next(self._offsets), self.now, value)
        self._unread[topic].append(record)
        self._feeds[topic].add(record)

    def step(self, command: Command | None = None) -> Effects:
        """Steps until no work is left, and returns the effects of the step that read the command."""
        with self.lock:
            self.look()
            if command is not None:
                topic = _TOPIC_OF.get(type(command), TOPICS.enqueue)
                self.append(topic, self.codec.encode(command))
            effects = self._step()
            while self._has_work_left():
                self._step()
            return effects

    def look(self) -> None:
        """Takes in the jobs of outboxes that have since committed, or found room in their queue."""
        with self.lock:
            if self._is_looking:
                return
            self._is_looking, unfinished = True, []
            try:
                while self.looks:
                    if not (look := self.looks.popleft())():
                        unfinished.append(look)
            finally:
                self._is_looking = False
                self.looks.extendleft(reversed(unfinished))

    def advance(self, duration_ms: int) -> None:
        """Moves the clock. It stops at every timer on the way, so that each fires at its own time."""
        with self.lock:
            self.look()
            end = self.now + duration_ms
            while (at := self._stepper.next_step_at()) is not None and at <= end:
                self.now = max(self.now, at)
                self.step()
            self.now = end

    def meet_real_clock(self) -> None:
        """Moves the clock up to the real one, so that an hour from `datetime.now()` is an hour away."""
        with self.lock:
            if self._follows_real_instants:
                self.advance(max(0, now_ms() - self.now))

    @property
    def _stepper(self) -> Stepper:
        assert self.machine.stepper is not None
        return self.machine.stepper

    def _step(self) -> Effects:
        """Makes one step, through as many openings as rules' exceptions call for."""
        while True:
            if not self.machine.is_open:
                self.machine.open()
            self._outcome = None
            self.machine.advance()
            if isinstance(outcome := self._outcome, Effects):
                for observe in list(self.observers):
                    observe(outcome)
                return outcome
            if outcome is not None and not (isinstance(outcome, RuleFailed) and self.machine.may_open()):
                raise outcome

    def _has_work_left(self) -> bool:
        at, recorder = self._stepper.next_step_at(), self._stepper.engine.recorder
        return (at is not None and at <= self.now) or bool(recorder.dead_letters.waiting_queues)

    def monotonic_ms(self) -> int:
        return self.now

    broker_time = monotonic_ms

    def fence(self) -> Self:
        return self

    def commit(
        self,
        deliveries: Sequence[Outgoing],
        records: Sequence[Outgoing],
        state: Sequence[Change],
        check: Callable[[int], None] | None,
    ) -> tuple[int, int]:
        for topic, value, *_ in records:
            if topic in self._feeds:
                self.append(topic, value)
        return -1, self.now

    def close(self) -> None:
        """It holds no producer."""

    def pulse(self, on_appended: Callable[[int], None]) -> None:
        """Appends nothing, so that no lease expires however far a test moves the clock."""

    def input_topics(self, *, fresh: bool) -> Mapping[str, InputTopic]:
        return {}

    def follow(self, inbox: Inbox, feeds: Sequence[Feed]) -> None:
        self._feeds = {feed.topic: feed for feed in feeds}
        for feed in feeds:
            for record in self._unread[feed.topic]:
                feed.add(record)

    def unfollow(self, inbox: Inbox) -> None:
        """`follow` replaces the feeds."""

    def policies(self) -> Policies:
        return self._namespace.policies

    def deliverable(self) -> Mapping[str, int]:
        return dict.fromkeys(self.state.queues, 1)

    def answer(self, question: Question) -> object:
        return self._namespace.answer(question)

    def send(self, messages: Iterable[Outgoing]) -> None:
        """Callers find their replies among the step's effects."""

    def note_step(self, engine: Engine, effects: Effects) -> None:
        self._outcome = effects
        for topic, records in self._unread.items():
            while records and records[0].offset < self._feeds[topic].next_offset:
                records.popleft()

    def note_failure(self, error: Exception) -> None:
        self._outcome = error


class Urgency:
    """Says which queue to ask for a job first. Asking them all would pay rate limits for good."""

    def __init__(self, state: Callable[[], State]) -> None:
        self._state = state
        self._ready: defaultdict[str, list[_Place]] = defaultdict(list)  # some may have moved on

    def note(self, effects: Effects) -> None:
        for fact in effects.facts:
            if fact.state == "ready" and (job := self._state().job(fact.queue or "", fact.job_id or "")):
                insort(self._ready[job.queue], (job.priority, job.arrival, job.id))

    def queues(self) -> list[str]:
        """Those with a ready job, by their most urgent one."""
        fronts = [(front, queue) for queue in self._ready if (front := self._front(queue)) is not None]
        return [queue for _, queue in sorted(fronts)]

    def _front(self, queue: str) -> _Place | None:
        places, index = self._ready[queue], 0
        while index < len(places):
            job = self._state().job(queue, places[index][2])
            if job is None or job.state != "ready" or (job.priority, job.arrival, job.id) != places[index]:
                del places[index]
            elif job.blocked:
                index += 1
            else:
                return places[index]
        return None
