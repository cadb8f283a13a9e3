"""Turns `app.schedule(...)` into the entry that `[[schedules]]` would give, and warns if it is late."""

import asyncio
import dataclasses
import logging
import threading
import traceback
from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from pipeline.base.checks import check_flag, check_name
from pipeline.base.durations import Duration, to_milliseconds
from pipeline.base.errors import invalid_option
from pipeline.errors import InvalidOption
from pipeline.kinds.prepared import PreparedJob
from pipeline_state.records.commands import Enqueue, ScheduledJob
from pipeline_state.records.options import JSON
from pipeline_state.records.schedules import ScheduleEntry, scheduled_job
from pipeline_state.rules.schedule_checks import fits_toml, schedule_problem, schedule_warning

if TYPE_CHECKING:
    from pipeline.policies import PolicyFile

log = logging.getLogger("pipeline.policies")


def schedule_entry(
    name: str, job: object, cron: str | None, every: Duration | None, zone: str, flags: Mapping[str, object]
) -> ScheduleEntry:
    place = f"schedule {check_name('schedule', name)!r}"
    if not isinstance(job, PreparedJob):
        raise invalid_option(place, "a prepared job, such as send_email.prepare(42)", job)
    if job._record.ready_at is not None or job._record.expires_at is not None:
        raise InvalidOption(
            f"{place}: its job has a fixed instant, which fits only one tick. Give a duration."
        )
    if job._record.on_duplicate == "replace":
        raise InvalidOption(
            f"{place}: with on_duplicate='replace', each of its jobs would put off the one before. "
            "Prepare it with .using(on_duplicate=None)."
        )
    if isinstance(cron, str):
        cron = cron.expandtabs(1).strip("\r\n")  # as it stands in a crontab
    entry = ScheduleEntry(
        name=name,
        cron=None if cron is None else check_name(f"{place}, cron", cron),
        every_ms=None if every is None else to_milliseconds(f"{place}, every", every),
        zone=check_name(f"{place}, zone", zone),
        job=_scheduled_job(job._record),
        **{flag: check_flag(f"{place}, {flag}", value) for flag, value in flags.items()},
    )
    if problem := schedule_problem(entry):
        raise InvalidOption(f"{place}: {problem}")
    if warning := schedule_warning(entry):
        log.warning("%s: %s.", place, warning, extra={"event": "uneven_cron"})
    return entry


def _scheduled_job(record: Enqueue) -> ScheduledJob:
    """A schedule's job, with a payload that is legible in `pipeline config show` if TOML can say it."""
    job = scheduled_job(record)
    if record.payload and record.encoding == JSON and _is_legible(record.payload):
        return replace(job, payload=msgspec.json.decode(record.payload), payload_base64=None, encoding=None)
    return job


def _is_legible(payload: bytes) -> bool:
    try:
        return fits_toml(msgspec.json.decode(payload))
    except (msgspec.DecodeError, RecursionError):
        return False


def warn_if_late(name: str, *, is_in_use: bool) -> None:
    """An apply imports the app, so it sees what an import declares, even through a factory.

    Any other call is late once the program is at work: if its app `is_in_use`, or in a thread, a coroutine
    or a web request.
    """
    if (is_in_use or _is_concurrent() or _is_in_request()) and not _is_importing():
        log.warning(
            "app.schedule(%r, ...) was called after start-up, so it makes no schedule: only `pipeline config "
            "apply` publishes what is declared. To make a schedule now, call app.schedules.put(%r, ...).",
            *(name, name),
            extra={"event": "late_schedule", "schedule": name},
        )


def _is_concurrent() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return threading.current_thread() is not threading.main_thread()
    return True


def _is_in_request() -> bool:
    """A WSGI server may serve on its main thread. Frameworks name this argument as PEP 3333 does."""
    return any("start_response" in frame.f_code.co_varnames for frame, _ in traceback.walk_stack(None))


def _is_importing() -> bool:
    return any(
        frame.f_globals.get("__name__") == "importlib._bootstrap" for frame, _ in traceback.walk_stack(None)
    )


def with_app_schedules(file: "PolicyFile", declared: Mapping[str, ScheduleEntry]) -> "PolicyFile":
    """A policy file, with an app's schedules beside its own."""
    own = {entry.name: entry for entry in file.policies.schedules}
    for name, entry in declared.items():
        if own.setdefault(name, entry) != entry:
            raise InvalidOption(f"Schedule {name!r} is both in {file.path} and in the app. Keep one of them.")
    return dataclasses.replace(file, policies=replace(file.policies, schedules=list(own.values())))
