"""The keywords that pick jobs, and their checks."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, TypedDict, get_args

import msgspec

from pipeline.admin.results import Changes
from pipeline.base import checks
from pipeline.base.durations import Duration, instant_ms, now_ms, to_milliseconds
from pipeline.base.errors import invalid_option, suggestion
from pipeline_state.records.jobs import Cause, JobState
from pipeline_state.records.options import CustomValue
from pipeline_state.records.requests import JobFilter

Priority = int | Literal["high", "normal", "low"]
Check = Callable[[str, Any], object]


class Filters(TypedDict, total=False):
    """A job must meet all of them, and one value of each list. An empty list matches nothing.

    Ranges include both ends. A time is a datetime, or a duration before now.
    """

    id: str | Sequence[str] | None
    queue: str | Sequence[str] | None
    state: JobState | Sequence[JobState] | None
    type: str | Sequence[str] | None
    key: str | None
    parent: str | None  # the id of the flow that launched it, or of the job that enqueued it
    suspended: bool | None  # whether it is a flow that waits for its entries
    priority_at_least: Priority | None
    priority_at_most: Priority | None
    attempts_at_least: int | None
    attempts_at_most: int | None
    since: datetime | Duration | None  # when it was enqueued
    until: datetime | Duration | None
    finished_since: datetime | Duration | None
    finished_until: datetime | Duration | None
    cause: Cause | None
    error_type: str | None  # of its latest error, as `errors()` names it
    error: str | None  # part of any error's type, message or trace, in any letter case
    custom: Mapping[str, CustomValue] | None
    payload: Mapping[str, Any] | None  # by path, as in {".user.id": 42}
    ignore_case: bool  # in `type`, `key`, `error_type`, `custom` and the values of `payload`


class ChangeOptions(Filters, total=False):
    """The filters, and how to go about a change."""

    all: bool  # required if there is no filter
    dry_run: bool
    reason: str | None  # for history
    progress: Callable[[Changes], object] | None  # called with the totals so far, after each page


def job_filter(filters: Mapping[str, object]) -> JobFilter:
    fields: dict[str, Any] = {}
    for name, value in filters.items():
        if name not in _FIELDS:
            cure = suggestion(name, _FIELDS) or f"The filters are {', '.join(_FIELDS)}."
            raise invalid_option("unknown filter", "the name of a filter", name, cure)
        field, check = _FIELDS[name]
        if value is not None and (checked := check(name, value)) != {}:
            fields[field] = checked
    return JobFilter(**fields)


def _one_or_more(check: Check, most: int) -> Check:
    def check_each(name: str, value: object) -> list[object]:
        values = list(value) if isinstance(value, list | tuple | set | frozenset) else [value]
        if len(values) > most:
            raise invalid_option(name, f"at most {most:,} values", len(values), "Ask in several parts.")
        return list(dict.fromkeys(check(name, each) for each in values))

    return check_each


def _choice_of(choices: object) -> Check:
    return lambda name, value: checks.check_choice(name, value, get_args(choices))


def _check_attempts(name: str, value: object) -> int:
    if type(value) is not int or not 0 <= value < 2**31:
        raise invalid_option(name, "a whole number, 0 or more", value)
    return value


def _check_time(name: str, value: object) -> int:
    if isinstance(value, datetime):
        return instant_ms(name, value)
    return now_ms() - to_milliseconds(name, value)


def _check_payload(name: str, value: object) -> dict[str, object]:
    if not isinstance(value, Mapping):
        raise invalid_option(name, "a dict of paths and values, such as {'.user.id': 42}", value)
    try:
        values = msgspec.json.decode(msgspec.json.encode(list(value.values())))
    except (TypeError, ValueError, RecursionError):
        raise invalid_option(name, "values that can be written as JSON", value) from None
    return {checks.check_path(name, path): each for path, each in zip(value, values, strict=True)}


# By keyword: its field in the request, and its check.
_FIELDS: dict[str, tuple[str, Check]] = {
    "id": ("ids", _one_or_more(checks.check_name, 1000)),
    "queue": ("queues", _one_or_more(checks.check_name, 1000)),
    "state": ("states", _one_or_more(_choice_of(JobState), 100)),
    "type": ("types", _one_or_more(checks.check_name, 100)),
    "key": ("key", checks.check_name),
    "parent": ("parent_id", checks.check_name),
    "suspended": ("suspended", checks.check_flag),
    "priority_at_least": ("min_priority", checks.check_priority),
    "priority_at_most": ("max_priority", checks.check_priority),
    "attempts_at_least": ("min_attempts", _check_attempts),
    "attempts_at_most": ("max_attempts", _check_attempts),
    "since": ("enqueued_since", _check_time),
    "until": ("enqueued_until", _check_time),
    "finished_since": ("finished_since", _check_time),
    "finished_until": ("finished_until", _check_time),
    "cause": ("cause", _choice_of(Cause)),
    "error_type": ("error_type", checks.check_name),
    "error": ("error_text", checks.check_name),
    "custom": ("custom", checks.check_custom),
    "payload": ("payload", _check_payload),
    "ignore_case": ("ignore_case", checks.check_flag),
}
