"""The layout of keys. Primary records start with a lower-case letter, and index entries with a capital.

An index entry is a group, which is scanned as a whole, followed by a position, which orders it.
"""

from functools import lru_cache

CHECKPOINT = b"a"
COUNTERS = b"c"
POLICIES = b"p"
QUEUES = b"q"
JOBS = b"j"
PAYLOADS = b"b"
LINES = b"l"
CLAIMS = b"k"
GRANTS = b"g\0"
FEATURES = b"g\xff"  # among the grants of release 0.1.0, on purpose: see `model/features.py`
DEAD_LETTERS = b"d"
PARKED = b"w"
ACCOUNTS = b"u"
COHORTS = b"o"
SCHEDULES = b"s"
RUN_TIME_SCHEDULES = b"r"
SCHEDULE_ADDRESSES = b"t"
SET_ASIDE = b"x"
IMPORT = b"i"  # only while one is unfinished: the checksum of its file
JOURNALS = b"f"
JOURNAL_ENTRIES = b"e"
MEMBERS = b"m"  # of those entries: their jobs and their endings
SIGNALS = b"n"
WATCHERS = b"z"
FAREWELLS = b"h"
TIMERS = b"T"
NEXT_TICKS = b"N"  # of run-time schedules. Apart from the timers, so that a burst of them delays none
FLOW_WORK = b"F"  # the keys of the journals, entries and farewells that have work to do


def end_of(prefix: bytes) -> bytes:
    """The first key that sorts after every key with this prefix."""
    kept = prefix.rstrip(b"\xff")
    return kept[:-1] + bytes([kept[-1] + 1])


def sized(text: str) -> bytes:
    """Text behind its length, so that no name is a prefix of another."""
    data = text.encode()
    return len(data).to_bytes(4) + data


@lru_cache(maxsize=4096)
def queue(name: str) -> bytes:
    return QUEUES + sized(name)


def job(queue: str, job_id: str) -> bytes:
    """The key of a job, and later of its receipt, so that one look-up answers for an id."""
    name = queue.encode()  # `sized`, written out for speed
    return JOBS + len(name).to_bytes(4) + name + job_id.encode()


def payload(queue: str, job_id: str) -> bytes:
    return PAYLOADS + sized(queue) + job_id.encode()


def claim(queue: str, sort: str, job_type: str, key: str) -> bytes:
    return CLAIMS + sized(queue) + sized(sort) + sized(job_type) + key.encode()


def claims(queue: str) -> bytes:
    return CLAIMS + sized(queue)


def line(queue: str, key: str) -> bytes:
    return LINES + sized(queue) + key.encode()


def grant(first_token: int) -> bytes:
    return GRANTS + first_token.to_bytes(7)


def dead_letters(queue: str) -> bytes:
    return DEAD_LETTERS + sized(queue)


@lru_cache(maxsize=4096)
def lane(queue: str, bucket: str, suspect: bool) -> bytes:
    """The jobs that may be offered, by priority and then age."""
    return b"R" + sized(queue) + bucket[0].encode() + bytes([suspect])


@lru_cache(maxsize=4096)
def others_in_state(queue: str, state: str) -> bytes:
    """The jobs that are in no lane, by age. Only operators read it."""
    return b"S" + sized(queue) + sized(state)


def followers(queue: str, key: str) -> bytes:
    """The jobs that wait behind the first of an ordering key, by turn."""
    return b"L" + sized(queue) + sized(key)


def schedule(name: str, *, run_time: bool = False) -> bytes:
    return (RUN_TIME_SCHEDULES if run_time else SCHEDULES) + name.encode()


def schedule_address(name: str) -> bytes:
    return SCHEDULE_ADDRESSES + name.encode()


def account(queue: str, budget: str, per: str | None) -> bytes:
    return ACCOUNTS + sized(queue) + sized(budget) + sized(per or "")


def cohort(queue: str, cohort_id: bytes) -> bytes:
    return COHORTS + sized(queue) + cohort_id


def members(cohort_id: bytes) -> bytes:
    """A cohort's jobs, in the order of a lane."""
    return b"M" + cohort_id


def open_cohorts(queue: str, lane: int) -> bytes:
    """The cohorts whose first job may be offered, in the order of those jobs."""
    return b"O" + sized(queue) + bytes([lane])


def waitlist(account: bytes, lane: int) -> bytes:
    """The cohorts that an account holds back, in the same order."""
    return b"W" + account + bytes([lane])


def journal(queue: str, number: int) -> bytes:
    name = queue.encode()  # as in `job`
    return JOURNALS + len(name).to_bytes(4) + name + number.to_bytes(8)


def journal_entry(queue: str, number: int, name: str) -> bytes:
    text = queue.encode()  # as in `job`
    return JOURNAL_ENTRIES + len(text).to_bytes(4) + text + number.to_bytes(8) + name.encode()


def journal_in(key: bytes) -> tuple[str, int, str]:
    """The queue, the journal's number and any entry's name, from one of the two keys above."""
    end = 5 + int.from_bytes(key[1:5])
    return key[5:end].decode(), int.from_bytes(key[end : end + 8]), key[end + 8 :].decode()


def parts(queue: str, number: int, name: str) -> bytes:
    return MEMBERS + sized(queue) + number.to_bytes(8) + sized(name) + b"p"


def endings(queue: str, number: int, name: str) -> bytes:
    return MEMBERS + sized(queue) + number.to_bytes(8) + sized(name) + b"e"


def signals(queue: str, number: int) -> bytes:
    return SIGNALS + sized(queue) + number.to_bytes(8)


def watcher(queue: str, number: int) -> bytes:
    return WATCHERS + sized(queue) + number.to_bytes(8)


def farewell(queue: str, number: int) -> bytes:
    return FAREWELLS + sized(queue) + number.to_bytes(8)


def clear_caches() -> None:
    """Forgets the cached keys when a queue is deleted. They are only ever made for queues that exist."""
    for cached in (queue, lane, others_in_state):
        cached.cache_clear()
