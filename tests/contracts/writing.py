"""Avro as other people's libraries write it."""

import json
import uuid
from io import BytesIO

import fastavro
from confluent_kafka.schema_registry import Schema
from fastavro.schema import fingerprint, to_parsing_canonical_form

from pipeline.wire.schemas import schema_of
from pipeline_state.records.commands import Enqueue


def record(name="Charge", /, **fields):
    """A field is its type, or its type and its default."""
    described = [
        {"name": key, "type": each[0], "default": each[1]}
        if isinstance(each, tuple)
        else {"name": key, "type": each}
        for key, each in fields.items()
    ]
    return {"type": "record", "name": name, "fields": described}


def logical(name, underlying, **more):
    return {"type": underlying, "logicalType": name, **more}


def body(schema, value):
    written = BytesIO()
    fastavro.schemaless_writer(written, schema, value)
    return written.getvalue()


def single_object(schema, value):
    named = fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
    return b"\xc3\x01" + bytes.fromhex(named) + body(schema, value)


def by_id(schema_id, schema, value):
    return b"\x00" + schema_id.to_bytes(4) + body(schema, value)


def register(stock, schema, subject=None):
    return stock.register_schema(subject or uuid.uuid4().hex, Schema(json.dumps(schema), "AVRO"))


def older_enqueue():
    ours = schema_of(Enqueue)
    kept = ("id", "payload", "type", "queue", "encoding", "key")
    return ours | {"fields": [field for field in ours["fields"] if field["name"] in kept]}


def newer_enqueue():
    """Never the same twice, so that each has an id which no processor has seen."""
    ours = schema_of(Enqueue)
    added = {"name": f"added_{uuid.uuid4().hex}", "type": "string", "default": "new"}
    return ours | {"fields": [added, *ours["fields"]]}


def job(job_type, payload, **fields):
    return {
        "type": job_type,
        "payload": json.dumps(payload).encode(),
        "encoding": "application/json",
        **fields,
    }
