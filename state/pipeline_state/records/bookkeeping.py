"""What a shard stores besides jobs. As with jobs, add fields only at the end, and with a default."""

from msgspec import Struct

from pipeline_state.records.base import Stored


class Counters(Struct, array_like=True):
    """The last arrival number and the last token that the shard gave out."""

    arrival: int = 0
    token: int = 0


class Queue(Struct, array_like=True):
    name: str
    created_at: int
    counts: dict[str, int]  # jobs by state; `completed` counts all so far
    blocked: int = 0  # ready jobs that wait behind their key
    rollback_types: set[str] = set()
    paused: bool = False
    closing: bool = False
    closed_by: str | None = None
    closing_reason: str | None = None
    failures: int = 0  # all so far: failed attempts and rollbacks, expiries, and deaths by loss
    in_cohorts: dict[str, int] = {}  # by bucket: the ready jobs that are under a budget, and with no worker
    throttled: dict[str, int] = {}  # by budget: those of them that it does not let start yet
    review_from: bytes | None = None  # after a change of its budgets: the next cohort to look at again
    # No rule reads these, so a processor that drops them loses only the words about a pause.
    paused_at: int | None = None
    paused_by: str | None = None
    pause_reason: str | None = None
    suspended: int = 0  # the flows among its scheduled jobs that wait for their entries

    @property
    def makes_offers(self) -> bool:
        return not (self.paused or self.closing)

    @property
    def depth(self) -> int:
        counts = self.counts
        return counts["scheduled"] + counts["ready"] + counts["running"] + counts["retrying"]


class Claim(Stored, frozen=True):
    """Says which job has a unique, idempotency or batch key, or came of an outbox's row."""

    job_id: str
    until: int | None = None  # only an idempotency key and a released mark end by time


class Line(Stored, frozen=True):
    """The jobs of one ordering key. It exists while the first of them does."""

    first_id: str
    followers: int


Hold = tuple[str, str | None, int]  # a concurrency budget, a `per` value and a cost


class Token(Stored, frozen=True):
    job_id: str
    key: str | None = None
    suspect: bool = False
    stop: bool = False  # its worker must be told to stop it
    lingering: bool = False  # its outcome is in, but its handler still runs
    holds: tuple[Hold, ...] = ()
    after: int | None = None  # the token that it was offered behind


class Grant(Struct, array_like=True):
    """The tokens of one offer that are still out."""

    first_token: int
    queue: str
    worker: str
    report: int
    lease_ms: int
    size_bytes: int
    tokens: dict[int, Token]


class SetAsideNote(Stored, frozen=True):
    """Tells operators of something for which a rule raised an exception."""

    at: int
    what: str
    problem: str
    fate: str  # dead, rejected, held or skipped


class Cohort(Struct, array_like=True, gc=False):
    """Ready jobs of one lane that answer to the same accounts. Only the first is ever looked at."""

    queue: str
    lane: int  # its index in `LANES`
    first: bytes  # that job's position in a lane
    size: int
    held_by: bytes | None = None  # the key of the account on whose waitlist it stands
    cost: int = 0  # of its first job, to that account
    budget: str | None = None  # the one that allows it least
    throttled: int = 0  # its jobs that the budget could not pay for, when last asked


class Account(Struct, array_like=True, omit_defaults=True, gc=False):
    """One budget, for one `per` value. It is stored only while in debt, paused, or holding a cohort back."""

    queue: str
    budget: str
    per: str | None
    owed: int = 0  # of a rate: the starts that had not been refilled `at`, times `period_ms`
    period_ms: int = 1
    at: int = 0
    fronts: dict[int, tuple[bytes, int]] = {}  # by lane: the first position on the waitlist, and its cost
    until: int | None = None  # when it next needs attention
    paused_until: int | None = None  # it pays for nothing before then, since one of its jobs snoozed it
