"""`pipeline enqueue --file`: checks every line, sends them all, and collects the processor's answers."""

import sys
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from msgspec.structs import replace
from uuid_utils import uuid7

from pipeline.app import App
from pipeline.base.durations import now_ms
from pipeline.cli.output import complain, console, counted, print_json, say, warn
from pipeline.client.handles import Handle
from pipeline.client.link import Inquiry, Link, Question
from pipeline.client.sender import under_type_policy
from pipeline.errors import InvalidRequest
from pipeline.kinds.prepared import PreparedJob
from pipeline.wire.errors import Unreadable
from pipeline.wire.json_form import from_json
from pipeline_state.records.commands import Enqueue
from pipeline_state.records.messages import Reply
from pipeline_state.rules import limits

ANSWER_SECONDS = 3

_LONGEST_LINE_BYTES = 96 * 2**20  # the largest payload that a policy can allow, in base64
_MOST_PROBLEMS = 10
_MOST_OPEN_QUESTIONS = 500
_BLANKS = b"\xef\xbb\xbf \t\r\n"  # with the byte order mark


def enqueue_file(app: App, path: Path, queue: str | None, *, wait: bool, json: bool) -> int:
    records = _read(path, queue)
    _refuse(path, _breaches(app, records))
    handles = app.enqueue_many(PreparedJob[Any](app._sender, record) for record in records.values())
    totals: Counter[str] = Counter()
    problems = []
    with console(stderr=True).status("All are stored") as status:
        for number, reply in zip(records, _replies(app._link, handles, wait=wait), strict=False):
            totals[verdict := _verdict(reply, wait=wait)] += 1
            if verdict in ("rejected", "failed") and totals[verdict] <= _MOST_PROBLEMS:
                problems.append(f"{path}, line {number}: {_why(reply)}")
            if totals.total() % _MOST_OPEN_QUESTIONS == 0:
                status.update(f"All are stored, and {totals.total():,} of {len(records):,} are answered")
    for problem in problems:
        complain(problem)
    if unanswered := len(records) - totals.total():
        warn(f"The jobs are stored, and wait. {app._link.silence()}")
    if json:
        verdicts = ("completed", "failed") if wait else ("accepted", "duplicate", "folded")
        counts = {verdict: totals[verdict] for verdict in (*verdicts, "rejected")}
        print_json({"sent": len(records), **counts, "unanswered": unanswered})
    else:
        details = ", ".join(f"{count:,} {verdict}" for verdict, count in sorted(totals.items()))
        say(f"Sent {counted(len(records), 'job')}{': ' * bool(details)}{details}.")
    return 1 if totals["rejected"] or totals["failed"] else 0


def _read(path: Path, queue: str | None) -> dict[int, Enqueue]:
    """The file's jobs, by line number."""
    records: dict[int, Enqueue] = {}

    def problems(file: BinaryIO) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(iter(partial(file.readline, _LONGEST_LINE_BYTES + 1), b""), 1):
            if len(line) > _LONGEST_LINE_BYTES or b"\0" in line:
                yield number, "This is not a line of UTF-8 text that a job could fit. Save it as JSON lines."
                return
            if not (text := line.strip(_BLANKS)):
                continue
            if text.startswith(b"[") and not records:
                yield number, "This starts a JSON array. `jq -c '.[]'` makes lines of one."
                return
            try:
                record = from_json(line, (Enqueue,))
            except Unreadable as error:
                yield number, str(error).partition(" Send one")[0] if text[:1] == b"{" else "Expected {."
                continue
            job_id = str(uuid7()) if record.id is None else record.id
            records[number] = replace(
                record, id=job_id, queue=queue if record.queue is None else record.queue
            )

    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            _refuse(path, problems(file))
    except OSError as error:
        raise InvalidRequest(f"Cannot read {path.absolute()}: {error.strerror}.") from None
    return records


def _breaches(app: App, records: dict[int, Enqueue]) -> Iterator[tuple[int, str]]:
    policies, settings, now = app._link.policies(), app.settings, now_ms()
    for number, record in records.items():
        goes_to_blob_store = (
            settings.blob_store and len(record.payload or b"") > settings.blob_threshold_bytes
        )
        sent, violation = under_type_policy(record, policies)
        if goes_to_blob_store and not record.batch:
            sent = replace(sent, payload=b"{}")
        if rejection := limits.check(sent, policies.for_queue(policies.queue_of(record)), now) or violation:
            yield number, f"{rejection.reason}: {rejection.message}"


def _refuse(path: Path, problems: Iterator[tuple[int, str]]) -> None:
    found = [f"  line {number}: {text}" for number, text in islice(problems, _MOST_PROBLEMS)]
    if found:
        heading = f'Nothing was sent. Each line of {path} must be one job, such as {{"type": "send_email"}}:'
        raise InvalidRequest("\n".join([heading, *found]))


def _replies(link: Link, handles: Sequence[Handle[Any]], *, wait: bool) -> Iterator[Reply]:
    """The reply for each job, in order. It ends early if no processor answers, unless it is to `wait`."""
    asked: deque[tuple[Handle[Any], Inquiry]] = deque()
    unasked = iter(handles)
    while True:
        while len(asked) < _MOST_OPEN_QUESTIONS and (handle := next(unasked, None)) is not None:
            question = Question("result" if wait else "answer", handle.queue, handle.id, handle._send_id)
            asked.append((handle, link.ask(question)))
        if not asked:
            return
        handle, inquiry = asked.popleft()
        try:
            # Questions follow the jobs, so the first answer comes after the processor has taken them all.
            yield inquiry.result(ANSWER_SECONDS + len(handles) / 1000)
        except TimeoutError:
            if not wait:
                return
            if inquiry.latest is None or not inquiry.latest.workers:
                warn(f"Still waiting. {handle._why_unsettled(inquiry)}")
            yield inquiry.result()


def _verdict(reply: Reply, *, wait: bool) -> str:
    if reply.rejection is not None:
        return "rejected"
    if wait:
        return "completed" if reply.job is not None and reply.job.state == "completed" else "failed"
    return "duplicate" if reply.duplicate else "folded" if reply.folded else "accepted"


def _why(reply: Reply) -> str:
    if reply.rejection is not None:
        return f"{reply.rejection.reason}: {reply.rejection.message}"
    if reply.job is None:
        return "Its job ended too long ago to tell how. `pipeline history` knows."
    return f"Job {reply.job.id} is {reply.job.state}. `pipeline jobs show {reply.job.id}` says why."
