"""The Avro contracts in `schemas/`, each loaded at its first use, and their subjects in a registry.

The files define every record once, and may name a record that another file defines. What this module
returns is always self-contained.
"""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

from pipeline.wire.topics import Topics
from pipeline_state.records.base import Record
from pipeline_state.records.commands import (
    Control,
    Deadline,
    Enqueue,
    EnqueueMany,
    Report,
    Request,
    Signal,
    Tick,
    WakeUp,
)
from pipeline_state.records.facts import Fact
from pipeline_state.records.flows import Link
from pipeline_state.records.messages import Answer, JobView, Notice, Offer, RejectedRecord, Reply
from pipeline_state.records.outbox import Handover
from pipeline_state.records.schedules import ScheduleForward, ScheduleRequest

RECORD_TYPES: tuple[type[Record], ...] = (
    Enqueue,
    EnqueueMany,
    Request,
    Handover,
    Report,
    Tick,
    Control,
    WakeUp,
    Fact,
    Offer,
    Notice,
    Reply,
    Answer,
    RejectedRecord,
    JobView,
    Signal,
    Deadline,
    Link,
    ScheduleRequest,
    ScheduleForward,
)
AVRO_NAMESPACE = "pipeline"

Schema = Any  # as JSON: the name of a type, a list for a union, or an object

# Producers, workers and processors upgrade at different times, and history is read years later.
LEVEL = "FULL_TRANSITIVE"


def schema_text(record_type: type[Record]) -> str:
    """The record's self-contained schema, with its documentation."""
    return json.dumps(schema_of(record_type))


def schema_of(record_type: type[Record]) -> Schema:
    schema = _self_contained(definition_of(record_type), defined=set())
    return {"type": "record", "name": schema["name"], "namespace": AVRO_NAMESPACE} | schema


@cache
def fingerprint(record_type: type[Record]) -> bytes:
    """The 8 bytes that name the record's schema in Avro's single-object encoding."""
    return _fingerprint_of(schema_of(record_type))


def published_schemas() -> dict[bytes, str]:
    """Every schema that this version writes, by fingerprint."""
    return {fingerprint(record_type): schema_text(record_type) for record_type in RECORD_TYPES}


@cache
def released_schemas() -> dict[str, dict[str, Schema]]:
    """The released schemas, by version and then by record. `tools/release_schemas.py` writes the files."""
    from importlib.resources import files

    releases = files("pipeline_schemas").joinpath("released").iterdir()
    return {
        file.name.removesuffix(".json"): json.loads(file.read_bytes())
        for file in releases
        if file.name.endswith(".json")
    }


@cache
def known_schemas() -> dict[bytes, str]:
    """Every schema that this version or a released one writes, by fingerprint."""
    released = (schema for release in released_schemas().values() for schema in release.values())
    return {_fingerprint_of(each): json.dumps(each) for each in released} | published_schemas()


def _fingerprint_of(schema: Schema) -> bytes:
    """It covers only what decides the bytes: no documentation, defaults or logical types."""
    from fastavro import schema as avro

    return bytes.fromhex(avro.fingerprint(avro.to_parsing_canonical_form(schema), "CRC-64-AVRO"))


def definition_of(record_type: type[Record]) -> Schema:
    """The record as its file has it, where other records may appear by name."""
    name = f"{AVRO_NAMESPACE}.{record_type.__name__}"
    if name not in _definitions():
        raise TypeError(f"No file in schemas/ defines the record {name}. Add it there.")
    return _definitions()[name]


@cache
def _definitions() -> dict[str, Schema]:
    """Every record that the files define, nested ones too, by full name."""
    from importlib.resources import files

    contracts = (file for file in files("pipeline_schemas").iterdir() if file.name.endswith(".avsc"))
    return {
        f"{AVRO_NAMESPACE}.{record['name']}": record
        for contract in contracts
        for record in records_in(json.loads(contract.read_bytes()))
    }


def records_in(schema: Schema) -> Iterator[Schema]:
    match schema:
        case [*branches]:
            for branch in branches:
                yield from records_in(branch)
        case {"items": inner} | {"values": inner}:
            yield from records_in(inner)
        case {"fields": fields}:
            yield schema
            yield from records_in([field["type"] for field in fields])


def _self_contained(schema: Schema, defined: set[str]) -> Schema:
    """Defines each record at its first use, and only names it after that, as Avro wants."""
    match schema:
        case str() if schema in _definitions():
            return _self_contained(_definitions()[schema], defined)
        case [*branches]:
            return [_self_contained(branch, defined) for branch in branches]
        case {"items": items}:
            return schema | {"items": _self_contained(items, defined)}
        case {"values": values}:
            return schema | {"values": _self_contained(values, defined)}
        case {"name": name} if name in defined:
            return f"{AVRO_NAMESPACE}.{name}"
        case {"name": name, "fields": fields}:
            defined.add(name)
            whole_fields = [field | {"type": _self_contained(field["type"], defined)} for field in fields]
            return schema | {"fields": whole_fields}
    return schema


def namespace_subjects(topics: Topics) -> dict[str, type[Record]]:
    by_topic: dict[str, tuple[type[Record], ...]] = {
        topics.enqueue: (Enqueue, EnqueueMany, Request, Signal, Deadline, Handover, ScheduleRequest),
        topics.links: (Link,),
        topics.outcomes: (Report, Tick),
        topics.control: (Control,),
        topics.answers: (Answer,),
        topics.replies: (Reply,),
        topics.notices: (Notice,),
        topics.history: (Fact,),
        topics.rejected: (RejectedRecord,),
        # These are no topics. They give the records their ids before any queue exists, so that a queue
        # can be created while the registry is down.
        f"{topics.namespace}.ready": (Offer,),
        f"{topics.namespace}.dead": (JobView,),
        f"{topics.namespace}.delay": (WakeUp,),
        f"{topics.namespace}.schedules": (ScheduleForward,),
    }
    return {
        f"{topic}-{record_type.__name__ if place else 'value'}": record_type
        for topic, record_types in by_topic.items()
        for place, record_type in enumerate(record_types)
    }


def queue_subjects(topics: Topics, queue: str) -> dict[str, type[Record]]:
    offers = {f"{topics.ready(queue, bucket)}-value": Offer for bucket in ("high", "normal", "low")}
    return {**offers, f"{topics.dead(queue)}-value": JobView}
