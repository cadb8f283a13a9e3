"""Facts and replayed jobs as values to write as JSON: with times as datetimes, and payloads parsed."""

from typing import Any

from msgspec.structs import asdict, replace

from pipeline.audit.log import Entry
from pipeline.audit.replaying import Replayed
from pipeline.client.job_info import ErrorInfo, JobInfo, parsed
from pipeline.kinds.durations import to_datetime
from pipeline_state.records.options import JSON
from pipeline_state.views import view_of

_IN_EVERY_FACT = ("fact", "at", "job_id", "queue", "type", "state", "sequence")
_TIMES = ("at", "enqueued_at", "ready_at", "started_at", "finished_at", "retain_until")


def fact_document(entry: Entry) -> dict[str, Any]:
    """The schema's fields, without most of those that are unset, and the record's `shard` and `offset`."""
    fact = entry.fact
    fields = {name: getattr(fact, name) for name in _IN_EVERY_FACT}
    fields |= {name: value for name, value in asdict(fact).items() if not (value is None or value is False)}
    for name in _TIMES:
        if name in fields:
            fields[name] = to_datetime(fields[name])
    if fact.payload is not None:
        fields["payload"] = parsed(fact.payload, fact.encoding)
    if fact.result is not None:
        fields["result"] = parsed(fact.result, JSON)
    if fact.detail is not None:
        fields["detail"] = parsed(fact.detail.encode(), JSON)
    if fact.error is not None:
        fields["error"] = ErrorInfo.of(fact.error)
    return fields | {"shard": entry.shard, "offset": entry.offset}


def job_document(replayed: Replayed) -> dict[str, Any]:
    """The fields of a `JobInfo`, with `partial`, `redacted` and `removed`."""
    job = replayed.job
    view = view_of(job)
    if not job.arrival:
        view = replace(view, priority=job.priority or None, enqueued_at=None, ready_at=job.ready_at or None)
    info = JobInfo.of(view)
    fields = {name: getattr(info, name) for name in JobInfo.__dataclass_fields__}
    return fields | {"partial": replayed.partial, "redacted": replayed.redacted, "removed": replayed.removed}
