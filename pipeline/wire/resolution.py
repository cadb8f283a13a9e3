"""The plain path: reads a body under any writer's schema, resolved against ours by fastavro."""

import json
from functools import cache, lru_cache
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader

from pipeline.wire.avro_body import write_body
from pipeline.wire.errors import Unreadable
from pipeline.wire.json_bounds import is_deeper_than
from pipeline.wire.limits import MAX_JSON_DEPTH, MAX_SCHEMA_CHARACTERS
from pipeline.wire.scan import Scan
from pipeline.wire.schemas import Schema, canonical_form, fingerprint_of, schema_text
from pipeline.wire.shapes import Array, Map, Nullable, RecordShape, Shape, shape_of
from pipeline_state.records.base import Record


class WriterSchema:
    """The schema that a record was written with. Raises whatever fastavro does, if the text is no schema."""

    def __init__(self, text: str) -> None:
        if is_deeper_than(MAX_JSON_DEPTH, text.encode()):
            raise ValueError(f"it is nested more than {MAX_JSON_DEPTH} levels deep")
        schema = json.loads(text.removeprefix("\ufeff"))
        if not isinstance(schema, dict) or schema.get("type") != "record":
            raise ValueError("it does not describe a record")
        canonical_text = canonical_form(schema)
        self.fingerprint = fingerprint_of(canonical_text)
        self._named: dict[str, Schema] = {}
        self._parsed: Schema = parse_schema(_without_logical_types(canonical_text), self._named)
        self.record_name: str = schema["name"].rpartition(".")[2]

    def read(self, data: bytes, start: int, record_type: type[Record]) -> Any:
        scan = Scan(data, start, self._parsed, self._named)
        try:
            scan.run()
            body = BytesIO(data)
            body.seek(start)
            values = schemaless_reader(body, self._parsed, plain_schema(shape_of(record_type)))
            record = _build(shape_of(record_type), values)
        except Unreadable:
            raise
        except Exception as error:
            # fastavro lets some faults of a schema through, and then fails on them in ways of its own.
            raise Unreadable(
                f"The writer's schema is not compatible with this version's {record_type.__name__}. "
                "Change it only by adding fields with defaults, or leaving such fields out. "
                + str(error)[:300],
                scan.legible,
            ) from error
        try:
            write_body(record)  # This checks what Avro cannot: the choices of a `Literal`.
        except ValueError as error:
            raise Unreadable(str(error), scan.legible) from None
        return record


def writer_schema(text: str) -> WriterSchema:
    if len(text) > MAX_SCHEMA_CHARACTERS:
        raise Unreadable(
            f"The writer's schema has {len(text):,} characters, and the limit is {MAX_SCHEMA_CHARACTERS:,}. "
            "Publish a smaller one."
        )
    parsed = _parse(text)
    if isinstance(parsed, str):
        raise Unreadable(f"The writer's schema is not valid. Publish the Avro schema of a record. {parsed}")
    return parsed


@lru_cache(maxsize=64)
def _parse(text: str) -> WriterSchema | str:
    """A fault is returned and not raised, so that it is cached too."""
    try:
        return WriterSchema(text)
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:300]}"


@cache
def plain_schema(shape: RecordShape) -> Schema:
    """Our schema, parsed for fastavro, with instants as the plain integers that the structs hold."""
    return parse_schema(_without_logical_types(schema_text(shape.record_type)))


def _without_logical_types(text: str) -> Schema:
    """With them, fastavro would build dates, and decimals of any size."""

    def plain(members: dict[str, Any]) -> Schema:
        members.pop("logicalType", None)
        return members["type"] if members.keys() == {"type"} else members

    return json.loads(text, object_hook=plain)


def _build(shape: Shape, value: Any) -> Any:
    """Turns fastavro's dicts into structs."""
    if value is None:
        return None
    match shape:
        case Nullable(inner):
            return _build(inner, value)
        case RecordShape(record_type, fields):
            return record_type(**{name: _build(field, value[name]) for name, field in fields.items()})
        case Array(items, container):
            return container(_build(items, item) for item in value)
        case Map(values):
            return {key: _build(values, item) for key, item in value.items()}
    return value
