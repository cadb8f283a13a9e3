"""The index entries that each primary record implies, and the restore that derives them all again."""

from collections.abc import Iterator, Mapping, Sequence
from struct import Struct
from typing import Any

from msgspec.msgpack import Decoder

from pipeline_state.records.bookkeeping import Account, Claim, Cohort
from pipeline_state.records.jobs import Job, Receipt
from pipeline_state.records.journals import Farewell, Journal, StoredEntry
from pipeline_state.records.lifecycle import FINISHED
from pipeline_state.records.priorities import BUCKETS, bucket_of
from pipeline_state.records.schedules import Schedule
from pipeline_state.store import keys
from pipeline_state.store.disk import Change, Disk

Entry = tuple[bytes, bytes]  # a group and a position
Indexed = Job | Receipt | Claim | Account | Cohort | Schedule | Journal | StoredEntry | Farewell
Lane = tuple[str, bool]  # a bucket, and whether it is the suspects'

LANES: list[Lane] = [(bucket, suspect) for bucket in BUCKETS for suspect in (True, False)]
COHORT_ID_BYTES = 16

SUSPECT_LOSSES = 2
# A job that is in a delay topic still has a timer, set this much later, in case its wake-up is lost.
WAKE_UP_GRACE_MS = 5_000

_WITH_WORK = (Journal, StoredEntry, Farewell)
_RANK = Struct(">HQ")
_rank = _RANK.pack  # a priority and an arrival: how a position in a lane begins

_INDEXED: dict[bytes, Decoder[Any]] = {
    keys.JOBS: Decoder(Job | Receipt),
    keys.CLAIMS: Decoder(Claim),
    keys.ACCOUNTS: Decoder(Account),
    keys.COHORTS: Decoder(Cohort),
    keys.RUN_TIME_SCHEDULES: Decoder(Schedule),
    keys.JOURNALS: Decoder(Journal),
    keys.JOURNAL_ENTRIES: Decoder(StoredEntry),
    keys.FAREWELLS: Decoder(Farewell),
}


def entries_of(key: bytes, record: Indexed | None) -> list[Entry]:
    if type(record) is Job:
        entries = [place_of(record)]
        if record.blocked and record.key is not None and record.turn is not None:
            entries.append(
                (keys.followers(record.queue, record.key), record.turn.to_bytes(8) + record.id.encode())
            )
        elif record.cohort is not None:
            entries.append((keys.members(record.cohort), position_of(record)))
        at = timer_of(record)
    elif isinstance(record, _WITH_WORK):
        entries, at = [(keys.FLOW_WORK, key)] if record.has_work else [], record.until
    elif type(record) is Cohort:
        return [(_group_of(record), record.first + key[-COHORT_ID_BYTES:])]
    elif isinstance(record, Schedule):
        at = None if record.paused else record.next_at
        return [] if at is None else [(keys.NEXT_TICKS, at.to_bytes(8) + key)]
    else:
        entries, at = [], None if record is None or isinstance(record, (Job, Cohort)) else record.until
    if at is not None:
        entries.append((keys.TIMERS, at.to_bytes(8) + key))
    return entries


def place_of(job: Job) -> Entry:
    """A job's one place in the indexes: in a lane if it may be offered, or else under its state."""
    if job.state == "ready" and not job.blocked and job.cohort is None:
        lane = keys.lane(job.queue, bucket_of(job.priority), is_suspect(job))
        return lane, _rank(job.priority, job.arrival) + job.id.encode()
    return keys.others_in_state(job.queue, job.state), job.arrival.to_bytes(8) + job.id.encode()


def position_of(job: Job) -> bytes:
    return _rank(job.priority, job.arrival) + job.id.encode()


def positions_of(jobs: Sequence[Job]) -> list[bytes]:
    return [_rank(job.priority, job.arrival) + job.id.encode() for job in jobs]


def groups_with_heads(queue: str) -> list[bytes]:
    """The groups that dispatch reads from the front: the queue's lanes, and the open cohorts of each."""
    lanes = [keys.lane(queue, *lane) for lane in LANES]
    return lanes + [keys.open_cohorts(queue, number) for number in range(len(LANES))]


def lane_of(job: Job) -> int:
    return LANES.index((bucket_of(job.priority), is_suspect(job)))


def _group_of(cohort: Cohort) -> bytes:
    if cohort.held_by is None:
        return keys.open_cohorts(cohort.queue, cohort.lane)
    return keys.waitlist(cohort.held_by, cohort.lane)


def is_suspect(job: Job) -> bool:
    return job.losses >= SUSPECT_LOSSES


def timer_of(job: Job) -> int | None:
    """When the job next needs attention, if no worker brings it any."""
    if job.state == "ready" or job.waiting_for is not None:
        return None if job.ending else job.options.expires_at
    if job.state in FINISHED:
        return job.retain_until
    if job.state == "running":
        return None
    due = job.ready_at + (WAKE_UP_GRACE_MS if job.in_delay_topic else 0)
    return due if job.ending or job.options.expires_at is None else min(due, job.options.expires_at)


def id_in_lane(position: bytes) -> str:
    return position[_RANK.size :].decode()


def after_priority(position: bytes) -> bytes:
    """Sorts after every position in a lane that has this one's priority, and before the next priority."""
    return position[:2] + b"\xff"


def number_and_rest(position: bytes) -> tuple[int, bytes]:
    """Splits a position that starts with a time, a turn or an arrival."""
    return int.from_bytes(position[:8]), position[8:]


def restore(disk: Disk, latest: Mapping[bytes, bytes | None]) -> None:
    """Writes records from `state` with their index entries. It can be repeated after an interruption."""
    disk.write(_changes(disk, latest))


def _changes(disk: Disk, latest: Mapping[bytes, bytes | None]) -> Iterator[Change]:
    for key, value in latest.items():
        if decoder := _INDEXED.get(key[:1]):
            if (old := disk.get(key)) is not None:
                for group, position in entries_of(key, decoder.decode(old)):
                    yield group + position, None
            if value is not None:
                for group, position in entries_of(key, decoder.decode(value)):
                    yield group + position, b""
        yield key, value
