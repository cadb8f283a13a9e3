"""Turns records into the values of Kafka messages, and back. `limits` has the bounds on what is read."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from pipeline.wire.avro_body import write_bodies, write_body
from pipeline.wire.errors import UnknownSchema, Unreadable
from pipeline.wire.fast.readers import READ_ERRORS, Reader, reader_for
from pipeline.wire.json_form import from_json
from pipeline.wire.schemas import RECORD_TYPES, fingerprint, schema_text
from pipeline.wire.shapes import shape_of
from pipeline_state.records.base import Record
from pipeline_state.records.rejections import quoted

__all__ = ["Codec", "UnknownSchema", "Unreadable"]

T = TypeVar("T", bound=Record)

# Avro's single-object encoding: this marker, the fingerprint of the writer's schema, then the body.
_MARKER = b"\xc3\x01"
_HEADER_BYTES = len(_MARKER) + 8
_MOST_WRITERS_KEPT = 64

_CURE = "Send one JSON object, or Avro in single-object encoding (C3 01, the schema's fingerprint, the body)."


class Codec:
    """Safe across threads: its caches only ever gain entries that any thread would compute alike.

    `find_schema` gives the text of a writer's schema that is not ours, by fingerprint, or None.
    """

    def __init__(self, find_schema: Callable[[bytes], str | None] = lambda _: None) -> None:
        self._find_schema = find_schema
        self._headers: dict[type[Record], bytes] = {}
        self._readers: dict[bytes, tuple[type[Record], Reader]] = {}
        self._writer_texts: dict[bytes, str] = {}

    def encode(self, record: Record, topic: str) -> bytes:
        """Raises `ValueError`, naming the field, if a value does not fit."""
        return write_body(record, self._header(type(record)))

    def encode_many(self, records: Sequence[Record], topic: str) -> list[bytes]:
        """A value for each of the records, which have one type."""
        return write_bodies(records, self._header(type(records[0]))) if records else []

    def decode(
        self,
        value: bytes | None,
        expected: tuple[type[T], ...],
        headers: Sequence[tuple[str, bytes | None]] | None = None,
    ) -> T:
        """Reads one of the `expected` records, the topic's main one first. Raises only `Unreadable`."""
        if not value:
            raise Unreadable(f"The record is empty. {_CURE}")
        ours = self._readers.get(value[:_HEADER_BYTES])
        if ours is None:
            if not value.startswith(_MARKER):
                return _read_without_marker(value, expected)
            ours = self._learn_reader(value[:_HEADER_BYTES], expected)
        if ours is not None and ours[0] in expected:
            record: T
            try:
                record, end = ours[1](value, _HEADER_BYTES)
                if end == len(value):
                    return record
            except READ_ERRORS:
                pass  # The plain path reads what is valid after all, and explains the rest.
        return self._read_plainly(value, expected)

    def _header(self, record_type: type[Record]) -> bytes:
        if record_type not in self._headers:
            if record_type not in RECORD_TYPES:
                raise TypeError(f"{record_type.__name__} is not among RECORD_TYPES, so no topic takes it.")
            self._headers[record_type] = _MARKER + fingerprint(record_type)
        return self._headers[record_type]

    def _learn_reader(
        self, header: bytes, expected: tuple[type[T], ...]
    ) -> tuple[type[Record], Reader] | None:
        for record_type in expected:
            if header == _MARKER + fingerprint(record_type):
                self._readers[header] = record_type, reader_for(shape_of(record_type))
        return self._readers.get(header)

    def _read_plainly(self, value: bytes, expected: tuple[type[T], ...]) -> T:
        from pipeline.wire.resolution import writer_schema

        if len(value) < _HEADER_BYTES:
            raise Unreadable(f"The record is cut off after {len(value)} bytes, inside its header. {_CURE}")
        wanted = value[len(_MARKER) : _HEADER_BYTES]
        text = self._writer_texts.get(wanted) or self._look_up(wanted)
        writer = writer_schema(text)
        if writer.fingerprint != wanted:
            raise UnknownSchema(
                f"The schema published under the fingerprint {wanted.hex()} has the fingerprint "
                f"{writer.fingerprint.hex()}. Publish the schema that the record was written with."
            )
        if len(self._writer_texts) < _MOST_WRITERS_KEPT:
            self._writer_texts[wanted] = text
        for record_type in expected:
            if record_type.__name__ == writer.record_name:
                record: T = writer.read(value, _HEADER_BYTES, record_type)
                return record
        raise Unreadable(
            f"The record's schema is {quoted(writer.record_name)}, but this topic takes "
            f"{' or '.join(record_type.__name__ for record_type in expected)}. Send it to its own topic."
        )

    def _look_up(self, wanted: bytes) -> str:
        for record_type in RECORD_TYPES:
            if fingerprint(record_type) == wanted:
                return schema_text(record_type)
        try:
            text = self._find_schema(wanted)
        except Exception as error:
            raise UnknownSchema(f"The schema {wanted.hex()} cannot be looked up for now: {error}") from error
        if text is None:
            raise UnknownSchema(
                f"No known schema has the fingerprint {wanted.hex()}. Write with this version's schemas, "
                "or upgrade the processors first: they publish theirs."
            )
        return text


def _read_without_marker(value: bytes, expected: tuple[type[T], ...]) -> T:
    if value.startswith(b"\x00"):
        raise Unreadable(
            "The record starts with a zero byte, as a schema registry's framing or a bare Avro body does. "
            + _CURE
        )
    if value.startswith(b"Obj\x01"):
        raise Unreadable(f"The record is an Avro container file. {_CURE}")
    return from_json(value, expected)
