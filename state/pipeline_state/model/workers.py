"""The workers of each queue, and the tokens that they hold."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.msgpack import Decoder
from msgspec.structs import replace

from pipeline_state.records.bookkeeping import Grant, Hold, Token
from pipeline_state.records.commands import Report
from pipeline_state.records.jobs import Job, Progress
from pipeline_state.store import keys
from pipeline_state.store.store import Store

DEMAND_LAPSES_MS = 2_500
UNASSIGNED = "#"  # begins the id of whoever holds an open queue's offer until a worker starts it


@dataclass(slots=True, eq=False)
class CrewMember:
    """One worker's standing in one queue. Only its grants are stored."""

    id: str
    lease_ms: int
    deadline: int | None = None  # unset until the shard has opened, and given it a fresh lease
    report: Report | None = None
    reported_at: int = 0
    free_slots: int = 0  # these three are what its last report asked for, less what it was offered
    prefetch: int = 0
    prefetch_bytes: int = 0
    grants: dict[int, Grant] = field(default_factory=dict)  # by first token, oldest first
    tokens: dict[int, Grant] = field(default_factory=dict)
    flow_tokens: list[int] = field(default_factory=list)  # those that it held for flows at the last dispatch
    to_stop: set[int] = field(default_factory=set)
    lingering: set[int] = field(default_factory=set)
    suspect: int | None = None  # the token of the one suspect that it may hold
    may_hold_strays: bool = True  # it may list tokens that were taken from it

    @property
    def is_unassigned(self) -> bool:
        return self.id.startswith(UNASSIGNED)

    def is_live(self, now: int) -> bool:
        if self.report is None:  # restored and not yet heard from, or a run in an open queue
            return self.reported_at > 0 and now - self.reported_at < self.lease_ms
        return now - self.reported_at < min(DEMAND_LAPSES_MS, self.lease_ms)

    def job_ids(self, numbers: Iterable[int]) -> Iterator[str]:
        """The jobs of those of the tokens that it holds."""
        return (grant.tokens[number].job_id for number in numbers if (grant := self.tokens.get(number)))

    def waits_its_turn(self, number: int) -> bool:
        """Whether a token stands behind one that is still out, and so cannot have started."""
        return self.tokens[number].tokens[number].after in self.tokens

    def serves(self, bucket: str) -> bool:
        """Whether it reads a bucket. A consumer of an open queue names no partitions, and reads all."""
        return self.reported_at > 0 if self.report is None else bool(self.report.partitions.get(bucket))


class Crew:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.workers: dict[str, CrewMember] = {}
        self.out: dict[str, tuple[CrewMember, int]] = {}  # by job id: who has its token
        self.progress: dict[str, Progress] = {}  # by job id, of the runs that have reported any
        self.lingering_keys: Counter[str] = Counter()  # keys held by handlers that would not stop
        self.behind: dict[str, set[str]] = {}  # by key: the ids of the jobs that were offered behind another
        self.waiting_for_key: dict[str, str] = {}  # by a key that is taken: the id of the job that is next
        self.in_use: Counter[tuple[str, str | None]] = Counter()  # by concurrency budget and `per` value

    def live_workers(self, now: int) -> list[CrewMember]:
        return [worker for worker in self.workers.values() if worker.is_live(now)]

    def is_taken(self, key: str) -> bool:
        """Whether a worker may be running a job of the key other than the first of its line."""
        return key in self.lingering_keys or key in self.behind

    def hold(self, worker: CrewMember, grant: Grant) -> None:
        worker.grants[grant.first_token] = grant
        for number, token in grant.tokens.items():
            worker.tokens[number] = grant
            if token.lingering:
                self._linger(worker, number, token)
            else:
                self.out[token.job_id] = (worker, number)
                if token.after is not None and token.key is not None:
                    self.behind.setdefault(token.key, set()).add(token.job_id)
            if token.suspect:
                worker.suspect = number
            if token.stop:
                worker.to_stop.add(number)

    def count_holds(self, holds: tuple[Hold, ...], sign: int) -> None:
        for budget, per, cost in holds:
            self.in_use[budget, per] += sign * cost
            if not self.in_use[budget, per]:
                del self.in_use[budget, per]

    def change_holds(self, worker: CrewMember, number: int, holds: tuple[Hold, ...]) -> None:
        if (before := worker.tokens[number].tokens[number].holds) != holds:
            self.count_holds(before, -1)
            self.count_holds(self._amend(worker, number, holds=holds).holds, 1)

    def ask_to_stop(self, job_id: str) -> CrewMember:
        worker, number = self.out[job_id]
        worker.to_stop.add(number)
        self._amend(worker, number, stop=True)
        return worker

    def let_linger(self, worker: CrewMember, number: int) -> None:
        """Frees a token's job to move on, while the token still holds its key and its budgets."""
        token = self._amend(worker, number, lingering=True, suspect=False)
        self._detach(worker, number, token)
        self._linger(worker, number, token)

    def drop(self, worker: CrewMember, number: int) -> Token:
        grant = worker.tokens.pop(number)
        token = grant.tokens.pop(number)
        if not grant.tokens:
            del worker.grants[grant.first_token]
        self._store.put(keys.grant(grant.first_token), grant if grant.tokens else None)
        worker.to_stop.discard(number)
        worker.lingering.discard(number)
        if not token.lingering:
            self._detach(worker, number, token)
        elif token.key is not None:
            self.lingering_keys[token.key] -= 1
            if not self.lingering_keys[token.key]:
                del self.lingering_keys[token.key]
        return token

    def _linger(self, worker: CrewMember, number: int, token: Token) -> None:
        worker.lingering.add(number)
        if token.key is not None:
            self.lingering_keys[token.key] += 1

    def _detach(self, worker: CrewMember, number: int, token: Token) -> None:
        del self.out[token.job_id]
        self.progress.pop(token.job_id, None)
        if token.after is not None and token.key is not None:
            self.behind[token.key].remove(token.job_id)
            if not self.behind[token.key]:
                del self.behind[token.key]
        if worker.suspect == number:
            worker.suspect = None

    def _amend(self, worker: CrewMember, number: int, **changes: Any) -> Token:
        grant = worker.tokens[number]
        grant.tokens[number] = replace(grant.tokens[number], **changes)
        self._store.put(keys.grant(grant.first_token), grant)
        return grant.tokens[number]


class Crews:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.by_queue: dict[str, Crew] = {}
        for _, grant in store.committed(keys.GRANTS, Decoder(Grant)):
            crew = self.of(grant.queue)
            crew.hold(crew.workers.setdefault(grant.worker, CrewMember(grant.worker, grant.lease_ms)), grant)
            for token in grant.tokens.values():
                crew.count_holds(token.holds, 1)

    def of(self, queue: str) -> Crew:
        return self.by_queue.get(queue) or self.by_queue.setdefault(queue, Crew(self._store))

    def drop_empty(self) -> None:
        """Forgets the crews that have no worker. `of` makes one again when it is needed."""
        self.by_queue = {queue: crew for queue, crew in self.by_queue.items() if crew.workers}

    def is_out(self, job: Job) -> bool:
        """Whether a worker has a token for the job, and so may be running it."""
        return job.id in self.of(job.queue).out
