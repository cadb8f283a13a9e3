"""What is wrong with a schedule. Each answer completes a sentence that starts with the schedule's name."""

import math
import re
from difflib import get_close_matches
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSimError

from pipeline_state.policies.resolved import ResolvedPolicies
from pipeline_state.records.commands import Enqueue, ScheduledJob
from pipeline_state.records.cron import FIELDS, MAX_CRON_CHARACTERS
from pipeline_state.records.options import JSON
from pipeline_state.records.policies import LONGEST_MS
from pipeline_state.records.rejections import Rejection, quoted
from pipeline_state.records.schedules import ScheduleEntry, ScheduleRequest, Timing, entry_of, job_of
from pipeline_state.rules import limits
from pipeline_state.rules.schedule_times import tick_after
from pipeline_state.rules.validity import CONTROL_CHARACTER, request_problem

MAX_NAME_BYTES = 200
MAX_PAYLOAD_BYTES = 65_536  # every producer reads the policies, and so every schedule
SHORTEST_INTERVAL_MS = 1_000
# The calendar repeats, so an expression that fires after one instant fires after any.
_ANY_INSTANT = 1_800_000_000_000
_UNITS = ("seconds", "minutes", "hours", "days", "months", "days")
_BLANK_REQUEST, _BLANK_JOB = ScheduleRequest(schedule="", action="get"), Enqueue(type="")
_ONLY_FOR_A_PUT = tuple(name for name in ScheduleEntry.__struct_fields__ if name != "name")
_ONLY_FOR_ONE_JOB = tuple(
    name for name in Enqueue.__struct_fields__ if name not in ScheduledJob.__struct_fields__
)
# A declared schedule may have these, since the first release allowed them.
_ZONES_OF_A_HOST = ("localtime", "posix", "right/")
# By what a refused line holds.
_CURES = {
    "@every": "for an interval, give every in its place, as in every = '90m'",
    "@reboot": "a schedule outlives restarts, so enqueue that job when your program starts",
    "TZ=": "give the time zone as zone, and leave it out of the line",
    "?": "schedulers that write ? number the weekdays differently, so name them, and give * for a year",
    "": "give minute, hour, day, month and weekday, as in '0 9 * * MON', or put seconds before them",
}


def schedule_problem(entry: ScheduleEntry) -> str | None:
    return (
        _length_problem(entry.name)
        or _zone_problem(entry.zone)
        or _timing_problem(entry.timing)
        or _job_problem(entry.job)
    )


def schedule_request_problem(request: ScheduleRequest) -> str | None:
    """What is wrong with a request about a run-time schedule, whatever the policies say."""
    name, job = request.schedule, request.job
    if not name or CONTROL_CHARACTER.search(name):
        return "its name must not be empty, or have control characters"
    if len((request.id or "").encode()) > MAX_NAME_BYTES:
        return f"the request's id may have {MAX_NAME_BYTES} bytes"
    if request.action != "put":
        given = _first_set(request, _ONLY_FOR_A_PUT, _BLANK_REQUEST)
        return _length_problem(name) or (given and f"{given} is only for a put: unset it")
    if job is None:
        return "a put needs a job"
    if given := _first_set(job, _ONLY_FOR_ONE_JOB, _BLANK_JOB):
        return f"its job may not have {given}, which does not fit a job that recurs: unset it"
    entry = entry_of(request, job)
    if entry.zone.startswith(_ZONES_OF_A_HOST):
        return f"zone {quoted(entry.zone)} is not the same on every host: give one such as 'Europe/Paris'"
    return schedule_problem(entry)


def schedule_warning(entry: ScheduleEntry) -> str | None:
    """Says so if a valid schedule has a step, such as `*/90`, that is not the interval that it looks like."""
    fields = (entry.cron or "").split()
    for field, (values, _), unit in zip(fields[::-1], FIELDS[::-1], _UNITS[::-1], strict=False):
        if (match := re.fullmatch(rf"(?:\*|([0-9]+)(?:-{values[-1]})?)/([0-9]+)", field)) is None:
            continue
        first, step = int(match[1] or values[0]), int(match[2])
        # Months differ in length, so every step of days is uneven. It is a common line all the same.
        if step > len(values) or (unit != "days" and first < values[0] + step and len(values) % step):
            fired = ", ".join(map(str, range(first, values.stop, step)))
            return (
                f"cron {quoted(entry.cron or '')} does not fire every {step} {unit}: as in any cron, "
                f"{field} means only {fired}. For an even interval, use every"
            )
    return None


def refusal_of(entry: ScheduleEntry, policies: ResolvedPolicies) -> str | None:
    """Why these policies would reject its every job."""
    rejection = job_rejection(entry, policies)
    return None if rejection is None else f"its job would be rejected: {rejection.message}"


def job_rejection(entry: ScheduleEntry, policies: ResolvedPolicies) -> Rejection | None:
    job = job_of(entry)
    policy, violation = policies.for_queue(policies.queue_of(job)), None
    if policies.reads_payload(job.type):
        job, violation = policies.types.complete(job, policy)
    return limits.check(job, policy, _ANY_INSTANT) or violation


def fits_toml(value: object) -> bool:
    """Whether a JSON value can be written in a policy file."""
    if isinstance(value, dict | list):
        return all(map(fits_toml, value.values() if isinstance(value, dict) else value))
    if isinstance(value, float):
        return math.isfinite(value)
    return -(2**63) <= value < 2**63 if isinstance(value, int) else value is not None


def _first_set(record: object, names: tuple[str, ...], blank: object) -> str | None:
    return next((name for name in names if getattr(record, name) != getattr(blank, name)), None)


def _length_problem(name: str) -> str | None:
    if (size := len(name.encode())) > MAX_NAME_BYTES:
        return f"its name may have {MAX_NAME_BYTES} bytes, but has {size:,}"
    return None


@cache
def _zones_by_lower_case() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}


def _zone_problem(zone: str) -> str | None:
    try:
        ZoneInfo(zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        names = _zones_by_lower_case()
        nearest = get_close_matches(zone[:80].lower(), names, n=1)
        cure = f"did you mean {names[nearest[0]]!r}?" if nearest else "give one such as 'Europe/Paris'"
        return f"zone {quoted(zone)} is not an IANA time zone: {cure}"
    return None


def _timing_problem(timing: Timing) -> str | None:
    if timing.cron is None:
        if timing.every_ms is None:
            return "it has no times: give cron or every"
        if not SHORTEST_INTERVAL_MS <= timing.every_ms <= LONGEST_MS:
            return f"every must be from 1 second to 100 years, but received {timing.every_ms} ms"
        return None
    if timing.every_ms is not None:
        return "cron and every exclude each other: give one of them"
    if len(timing.cron) > MAX_CRON_CHARACTERS:
        return f"cron may have {MAX_CRON_CHARACTERS:,} characters, but has {len(timing.cron):,}"
    try:
        if tick_after(timing, _ANY_INSTANT) is None:
            return f"cron {quoted(timing.cron)} can never fire: no date fits all its fields"
    except (CronSimError, TypeError, AssertionError) as error:  # the last two for some mixes of L, # and /
        fault = str(error).lower() if isinstance(error, CronSimError) else "bad step"
        cure = next(cure for sign, cure in _CURES.items() if sign in timing.cron)
        return f"cron {quoted(timing.cron)} is not valid or can never fire ({fault}): {cure}"
    return None


def _job_problem(job: ScheduledJob) -> str | None:
    if job.payload is not None and (job.payload_base64 is not None or job.encoding not in (None, JSON)):
        return "its job's payload is JSON: for other bytes, give payload_base64 and encoding in its place"
    if job.payload is not None and not fits_toml(job.payload):
        return "its job's payload may hold only finite numbers, and integers of 64 bits"
    if job.idempotency_key is not None:
        return "its job's idempotency_key would make later ticks duplicates of the first: unset it"
    enqueue = job.as_enqueue()
    if (size := len(enqueue.payload or b"")) > MAX_PAYLOAD_BYTES:
        return f"its job's payload may have {MAX_PAYLOAD_BYTES:,} bytes, but has {size:,}: pass a reference"
    problem = request_problem(enqueue)
    return None if problem is None else f"in its job, {problem}"
