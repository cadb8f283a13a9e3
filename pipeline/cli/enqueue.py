"""`pipeline enqueue`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from pipeline.cli.enqueue_file import ANSWER_SECONDS, enqueue_file
from pipeline.cli.flags import (
    ENVIRONMENT,
    Json,
    Switch,
    Target,
    UsageError,
    bytes_argument,
    instant,
    json_argument,
    pairs,
    priority_of,
    usage,
)
from pipeline.cli.output import print_json, remark, report, warn
from pipeline.client.handles import Handle
from pipeline.errors import EnqueueFailed, JobCancelled, JobFailed, Unavailable
from pipeline.kinds.values import Payload, Retention, backoff_of
from pipeline_state.records.options import JSON, OnDuplicate, UniqueWhile

Duration = Annotated[str | None, Parameter(metavar="DURATION")]


@Parameter(name="*", group=Group("Options of the job", sort_key=5))
@dataclass(frozen=True, kw_only=True)
class JobFlags:
    queue: str | None = None
    """By default the queue named default. With --file, it is for the lines that name none."""

    id: str | None = None
    """Sending an id again gives one job. By default a new UUID."""

    priority: str | None = None
    """high, normal, low, or a number from 0 (first) to 65535."""

    delay: Duration = None
    """Run after this long, such as 5m."""

    at: Annotated[str | None, Parameter(metavar="TIME")] = None
    """Run at this time, such as 2030-01-31T09:00Z."""

    expires: Duration = None
    """Start no run this long after it is due."""

    timeout: Duration = None
    """The longest that one attempt may take."""

    max_attempts: int | None = None
    """Counting the first."""

    backoff: str | None = None
    """Such as fixed:5s, linear:10s, exponential:base=2s,cap=5m or polynomial."""

    keep_completed: Duration = None
    """Its retention if it completes."""

    keep_dead: Duration = None
    """Its retention if it dies or is cancelled."""

    key: str | None = None
    """Jobs with one key run one at a time, in order."""

    hold_key: Switch = False
    """If it dies, hold up its key until it is retried or cancelled."""

    unique_key: str | None = None
    """Drop it if a job with this key is queued."""

    unique_while: UniqueWhile | None = None
    """How long the unique key holds."""

    on_duplicate: OnDuplicate | None = None
    """With replace, the waiting job with its unique key takes its payload and time."""

    idempotency_key: str | None = None
    """Drop it if this key was sent within the queue's window."""

    custom: Annotated[list[str] | None, Parameter(metavar="NAME=VALUE")] = None
    """A string for its custom map. Repeat it for more."""

    def options(self) -> dict[str, Any]:
        given = asdict(self)
        kept = (given.pop("keep_completed"), given.pop("keep_dead"))
        return given | {
            "priority": priority_of(self.priority),
            "at": None if self.at is None else instant("--at", self.at, future=True),
            "backoff": backoff_of(self.backoff),
            "retention": None if kept == (None, None) else Retention(*kept),
            "hold_key": self.hold_key or None,
            "custom": None if self.custom is None else pairs("--custom", self.custom),
        }


PLAIN_JOB = JobFlags()


def enqueue(
    type: str | None = None,
    payload: Annotated[str | None, Parameter(name="JSON", allow_leading_hyphen=True)] = None,
    /,
    *,
    file: Annotated[Path | None, Parameter(allow_leading_hyphen=True)] = None,
    encoding: str = JSON,
    wait: Switch = False,
    json: Json = False,
    job: JobFlags = PLAIN_JOB,
    target: Target = ENVIRONMENT,
) -> int:
    """Enqueue one job and print its id, or enqueue a file of them.

    Args:
        type: The job's type, such as send_email.
        payload: Its arguments, such as '{"user_id": 42}', or - to read them from stdin.
        file: A file with one job on each line, in the JSON form, or - for stdin.
        encoding: The payload's label. With any other than JSON's, it is sent as it is.
        wait: Wait for the end, and print the result. A job that does not complete is a failure.
    """
    if file is not None:
        if type is not None or job != JobFlags(queue=job.queue) or encoding != JSON:
            raise UsageError("With --file, each line has its own type, payload and options. Put them there.")
        with target.app() as app:
            return enqueue_file(app, file, job.queue, wait=wait, json=json)
    if type is None:
        raise UsageError(
            """Name a type, as in `pipeline enqueue send_email '{"user_id": 42}'`, or a --file."""
        )
    with target.app() as app:
        with usage():
            prepared = app.prepare(type, _payload(payload, encoding), **job.options())
        try:
            handle = prepared.enqueue()
        except EnqueueFailed as error:
            advice = f"--id {prepared.id}" if error.maybe_stored else "the same command"
            raise Unavailable(str(error).replace("error.job.enqueue()", advice)) from None
        return _await_result(handle, json) if wait else _report_answer(handle, json)


def _payload(text: str | None, encoding: str) -> Payload | None:
    if text is None:
        return None
    return Payload(json_argument("the payload", text) if encoding == JSON else bytes_argument(text), encoding)


def _report_answer(handle: Handle[Any], json: bool) -> int:
    answer = {"id": handle.id, "queue": handle.queue, "accepted": False, "duplicate": False, "folded": False}
    try:
        reply = handle._ask("answer", ANSWER_SECONDS)
    except Unavailable:
        warn(f"The job is stored, and waits. {handle._connection.link.silence()}")
    else:
        answer |= {"id": reply.job_id, "accepted": True, "duplicate": reply.duplicate, "folded": reply.folded}
        if reply.duplicate:
            remark("It is a duplicate, so this is the id of the job that was there.")
        elif not reply.workers:
            remark(f"No worker serves the queue {handle.queue!r} now. Start one with `pipeline worker APP`.")
    report(json, answer, str(answer["id"]))
    return 0


def _await_result(handle: Handle[Any], json: bool) -> int:
    try:
        result = handle.result()
    except (JobFailed, JobCancelled) as error:
        if json:
            print_json(error.job)
        raise
    print_json(handle.status() if json else result)
    return 0
