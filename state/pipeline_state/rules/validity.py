"""What makes an enqueue an `InvalidRequest`, whatever the policies say."""

import math
import re
from itertools import compress
from operator import attrgetter, is_not
from typing import Any

from pipeline_state.policies.backoff import backoff_problem
from pipeline_state.records.commands import Enqueue
from pipeline_state.records.policies import LONGEST_MS
from pipeline_state.records.priorities import MAX_PRIORITY
from pipeline_state.records.rejections import quoted
from pipeline_state.rules.budget_checks import uses_problem

LATEST_INSTANT = 253_402_300_799_999 - LONGEST_MS  # any duration can be added within the year 9999

CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_BLOB_NAME = re.compile(r"[0-9a-f]{32}")
KEYS = ("key", "unique_key", "idempotency_key")
_RANGES = {
    "priority": (0, MAX_PRIORITY),
    "max_attempts": (1, 2**31 - 1),
    "delay_ms": (-LONGEST_MS, 2**63 - 1),  # too long a delay is `ScheduledTooFar`
    "ready_at": (-LONGEST_MS, 2**63 - 1),
    "expires_in_ms": (0, LONGEST_MS),
    "expires_at": (0, LATEST_INSTANT),
    "timeout_ms": (1, LONGEST_MS),
}
_EXCLUDED_BY = {
    "ready_at": ("delay_ms",),
    "expires_at": ("expires_in_ms",),
    "unique_key": ("batch",),
    "blob": ("batch", "payload"),
}
_NESTED = frozenset(("retention", "batch", "blob", "custom", "budgets", "backoff"))
# Each of these options says how a key works, and so needs that key.
QUALIFIERS = {"hold_key": "key", "unique_while": "unique_key", "on_duplicate": "unique_key"}

_PLAIN_FIELDS = ("id", "payload", "send_id", "type", "queue", "encoding", "reply_to")
_OPTIONS = [name for name in Enqueue.__struct_fields__ if name not in _PLAIN_FIELDS]
_options_of = attrgetter(*_OPTIONS)
_NONE_SET = _options_of(Enqueue(type=""))
_options_but_parent_of = attrgetter(*(name for name in _OPTIONS if name != "parent_id"))
_NONE_BUT_PARENT_SET = _options_but_parent_of(Enqueue(type=""))


def is_plain(enqueue: Enqueue) -> bool:
    """Whether it sets no option but its parent, as most do. This one comparison stands for many checks."""
    return bool(_options_but_parent_of(enqueue) == _NONE_BUT_PARENT_SET)


def options_in(enqueue: Enqueue) -> dict[str, Any]:
    """The options that are set. They are few, so checks go through these and not through all there are."""
    values = _options_of(enqueue)
    return dict(compress(zip(_OPTIONS, values, strict=False), map(is_not, values, _NONE_SET)))


def request_problem(enqueue: Enqueue) -> str | None:
    problem = (
        name_problem("type", enqueue.type)
        or name_problem("queue", enqueue.queue)
        or name_problem("id", enqueue.id)
        or name_problem("encoding", enqueue.encoding)
    )
    if problem:
        return problem
    if enqueue.encoding is None and (enqueue.payload is not None or enqueue.blob is not None):
        return "a payload needs an encoding, such as 'application/json'"
    return None if is_plain(enqueue) else _option_problem(enqueue)


def name_problem(field: str, name: str | None) -> str | None:
    if name == "":
        return f"{field} is empty: give it a value"
    if name is not None and not name.isprintable() and CONTROL_CHARACTER.search(name):
        return f"{field} may hold no control character, but received {quoted(name)}"
    return None


def _option_problem(enqueue: Enqueue) -> str | None:
    given = options_in(enqueue)
    for name, value in given.items():
        if name in KEYS and value == "":
            return f"{name} is empty: give it a value, or leave it out"
        if name in _RANGES and not _RANGES[name][0] <= value <= _RANGES[name][1]:
            return f"{name} must be from {_RANGES[name][0]} to {_RANGES[name][1]}, but received {value}"
        for one in _EXCLUDED_BY.get(name, ()):
            if getattr(enqueue, one) is not None:
                return f"{one} and {name} exclude each other: give one of them"
        if value and name in QUALIFIERS and (needed := QUALIFIERS[name]) not in given:
            return f"{name} has no effect without {needed}: add {needed}, or leave {name} out"
    return None if _NESTED.isdisjoint(given) else _nested_problem(enqueue)


def _nested_problem(enqueue: Enqueue) -> str | None:
    if (retention := enqueue.retention) is not None:
        for value in (retention.completed_ms, retention.dead_ms):
            if value is not None and not 0 <= value <= LONGEST_MS:
                return f"retention must be from 0 to {LONGEST_MS} ms, but received {value}"
    if (batch := enqueue.batch) is not None and (batch.limit < 1 or batch.linger_ms < 0 or batch.key == ""):
        return "a batch needs a limit of 1 or more, a linger of 0 or more, and a key that is not empty"
    if (blob := enqueue.blob) is not None and not (
        _BLOB_NAME.fullmatch(blob.name) and len(blob.sha256) == 64
    ):
        return (
            "a blob needs a name of 32 lower-case hex digits, and a SHA-256 in hex, "
            f"but received {quoted(blob.name)} and {quoted(blob.sha256)}"
        )
    numbers = [use.cost for use in enqueue.budgets or ()] + [blob.size_bytes if blob else 0]
    if max(*numbers, batch.limit if batch else 0, batch.linger_ms if batch else 0) >= 2**63:
        return "a budget's cost, a blob's size and a batch's numbers must fit 64 bits"
    for name, label in (enqueue.custom or {}).items():
        if isinstance(label, float) and not math.isfinite(label):
            return f"custom value {quoted(name)} must be a finite number, but received {label}"
        if isinstance(label, int) and not -(2**63) <= label < 2**63:
            return f"custom value {quoted(name)} must fit 64 bits: give a larger number as a string"
    if problem := uses_problem(enqueue.budgets or ()):
        return problem
    return None if enqueue.backoff is None else backoff_problem(enqueue.backoff)
