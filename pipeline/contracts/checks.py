"""Finds what a changed record or handler would break, for `pipeline schemas check`."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal

from msgspec import Struct, json

from pipeline.app import App
from pipeline.contracts.derivation import NoContract, derive_contract
from pipeline.errors import InvalidArguments, JobNotFound
from pipeline.kinds.signature import UnsupportedEncoding
from pipeline.kinds.values import Payload
from pipeline.policies.contract_evolution import breaks, rename_warning, renames
from pipeline.wire.schemas import RECORD_TYPES, namespace_subjects, released_schemas, schema_of, schema_text
from pipeline.wire.topics import Topics
from pipeline_state.payloads.avro.schema import Schema, record_schema
from pipeline_state.payloads.structured import decode_payload, encode_payload
from pipeline_state.records.jobs import JobState
from pipeline_state.records.options import JSON

_Fate = Literal["fail", "wait", "lose a renamed argument", "run without a field"]

_MAY_STILL_RUN: tuple[JobState, ...] = ("scheduled", "ready", "running", "retrying", "dead")


class Incompatibility(Struct, frozen=True):
    name: str  # of a record, a subject or a job type
    against: str
    message: str


def check_against_releases() -> Iterator[Incompatibility]:
    current = {record_type.__name__: schema_of(record_type) for record_type in RECORD_TYPES}
    for version, release in sorted(released_schemas().items()):
        for name, old in release.items():
            found = incompatibilities(current[name], old) if name in current else ["the record is gone"]
            yield from (Incompatibility(name, f"release {version}", message) for message in found)


def check_record(text: str) -> Iterator[Incompatibility]:
    """Holds a producer's own version of one of our records to this release's."""
    name, ours = record_schema(text).name, {each.__name__: each for each in RECORD_TYPES}
    if name not in ours:
        yield Incompatibility(name, "this release", f"no record has that name. They are {', '.join(ours)}")
        return
    found = _unreadable(schema_of(ours[name]), json.decode(text))
    yield from (Incompatibility(name, "this release", message) for message in found)


def check_subjects(app: App) -> Iterator[Incompatibility]:
    from pipeline.wire.registry import Registry

    registry = Registry(app.settings)
    for subject, record_type in namespace_subjects(Topics(app.settings.namespace)).items():
        if not registry.would_take(subject, schema_text(record_type)):
            yield Incompatibility(
                subject, "the registry", f"it would refuse this release's {record_type.__name__}"
            )


def incompatibilities(new: Schema, old: Schema) -> list[str]:
    """Why either schema cannot read what the other wrote, by Avro's own rules."""
    backward = [f"it cannot read the old: {each}" for each in _unreadable(new, old)]
    return backward + [f"the old cannot read it: {each}" for each in _unreadable(old, new)]


def _unreadable(reader: Schema, writer: Schema) -> list[str]:
    return breaks(json.encode(reader).decode(), json.encode(writer).decode(), is_avro_only=True)


def check_handlers(app: App) -> Iterator[Incompatibility]:
    """Holds each handler to every version of its contract, since producers may use any of them."""
    entries = app._link.policies(fresh=True).types.entries
    for name, kind in app._catalog.kinds.items():
        if name in entries and (contract := entries[name].contract):
            with suppress(NoContract):  # its stored jobs are still checked
                derived = derive_contract(kind)
                for number, version in enumerate(contract.versions, start=1):
                    found = breaks(derived, version.schema)
                    # Earlier versions are kept for good, so a rename that is over would never pass.
                    if version.schema == contract.schema and not kind._signature.parameters.takes_any_name:
                        found += renames(derived, version.schema)
                    against = f"version {number} of its contract"
                    yield from (Incompatibility(name, against, each) for each in found)


def check_stored_jobs(app: App, warn: Callable[[str], None]) -> Iterator[Incompatibility]:
    """Loads the arguments of each job that may still run, as a worker would. It needs a processor."""
    counts, examples = Counter[tuple[str, _Fate]](), dict[tuple[str, _Fate], str]()
    for job in app.admin.iter_jobs(state=_MAY_STILL_RUN):
        if job.type not in app._catalog.kinds:  # a filter takes only 100 types
            continue
        if job.omitted or job.payload is None or isinstance(job.payload, Payload):
            stored = _stored_payload(app, job.id, job.queue)
        else:
            stored = encode_payload(job.payload, JSON), JSON
        if stored is not None and (found := _fate(app, job.type, *stored)):
            counts[job.type, found[0]] += 1
            examples.setdefault((job.type, found[0]), f"{job.id}: {found[1]}")
    for (name, fate), count in counts.items():
        message = f"{count:,} would {fate}, such as {examples[name, fate]}"
        if fate == "run without a field":  # as is meant when a parameter is removed
            warn(f"Of the stored jobs of {name}, {message}.")
        else:
            yield Incompatibility(name, "stored jobs", message)


def _fate(app: App, job_type: str, payload: bytes | None, encoding: str | None) -> tuple[_Fate, str] | None:
    """What would become of a job and why, unless its handler would get all that it was sent."""
    unknown: list[str] = []
    try:
        call = app._catalog.arguments(job_type, payload, encoding, unknown.extend)
    except (InvalidArguments, UnsupportedEncoding) as error:
        return "fail", str(error)
    if not unknown or payload is None:
        return None
    sent = _field_names(app._link.policies().types.value_of(job_type, payload, encoding))
    with suppress(InvalidArguments):  # a validator may give values that it would not take
        today, _ = app._catalog.kinds[job_type]._signature.payload_for(*call, JSON)
        if defaulted := _field_names(decode_payload(today, JSON)) - sent:
            return "lose a renamed argument", rename_warning(unknown, sorted(defaulted))
    fate: _Fate = "wait" if app._catalog.waits_for_unknown_arguments(job_type) else "run without a field"
    return fate, f"the handler does not take {', '.join(unknown)}"


def _field_names(value: object) -> set[str]:
    """The names in a parsed payload, at any depth."""
    if isinstance(value, dict):
        return set(value).union(*map(_field_names, value.values()))
    return set[str]().union(*map(_field_names, value)) if isinstance(value, list) else set()


def _stored_payload(app: App, job_id: str, queue: str) -> tuple[bytes | None, str | None] | None:
    """A job's bytes and their encoding, or None if it has gone or they are in a blob store."""
    try:
        job = app.admin.job(job_id, queue)
        if "blob" in job.options:
            return None
        return None if job.encoding is None else app.admin.payload(job_id, queue), job.encoding
    except JobNotFound:
        return None
