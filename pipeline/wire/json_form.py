"""Records as plain JSON, for producers and workers that have no Avro library, and for outbox tables.

The fields are those of the Avro schema, with these differences:

- `payload` and `result` are JSON values, whose bytes are kept as they were sent. For them, null is a value;
  for any other field it means unset. A payload's `encoding` defaults to `application/json`.
- Any other payload goes in `payload_base64`, with its `encoding`.
- A time may be ISO 8601 with a zone, and a priority may be "high", "normal" or "low".
- An unknown field is refused, since it is usually a misspelt option.
"""

from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from contextlib import suppress
from functools import cache
from math import isfinite
from typing import TypeVar

from msgspec import DecodeError, Raw, json, to_builtins

from pipeline.wire.avro_body import write_body
from pipeline.wire.errors import Unreadable
from pipeline.wire.json_bounds import has_more_members_than, is_deeper_than
from pipeline.wire.json_fields import OBJECT, read_record
from pipeline.wire.limits import MAX_ITEMS, MAX_JSON_DEPTH
from pipeline.wire.shapes import RecordShape, shape_of
from pipeline_state.records.base import Record
from pipeline_state.records.commands import Enqueue
from pipeline_state.records.options import JSON

T = TypeVar("T", bound=Record)

_LONGEST_LEGIBLE_BYTES = 65_536
_CURE = "Send one JSON object in each record, or Avro in single-object encoding."


def to_json(record: Enqueue) -> str:
    """One line that `from_json` reads back. Raises `ValueError` if a value does not fit."""
    write_body(record)
    numbers = [*(record.custom or {}).values(), record.backoff.exponent if record.backoff else None]
    if any(isinstance(number, float) and not isfinite(number) for number in numbers):
        raise ValueError("JSON cannot hold NaN or an infinity. Use finite numbers in custom and backoff.")
    members = to_builtins(record, builtin_types=(bytes,))
    if record.payload is not None:
        encoding = JSON if record.encoding is None else record.encoding
        if encoding == JSON and _can_be_inlined(record.payload):
            members["payload"] = Raw(record.payload)
            members.pop("encoding", None)
        else:
            members["payload_base64"] = members.pop("payload")
            members["encoding"] = encoding
    return json.encode(members).decode()


def from_json(data: bytes | str, expected: tuple[type[T], ...]) -> T:
    """Reads whichever of the `expected` records the fields point to. Raises only `Unreadable`."""
    members = _members(data.encode(errors="surrogatepass") if isinstance(data, str) else data)
    shape = _likeliest(members, expected)
    try:
        record: T = read_record(shape, members, shape.record_type.__name__)
        write_body(record)  # This checks ranges and choices, so that the record can always be written again.
    except ValueError as error:
        raise Unreadable(str(error), _legible(members)) from None
    return record


def _members(data: bytes) -> dict[str, Raw]:
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise Unreadable("The record is text in UTF-16. Save it as UTF-8.")
    data = data.removeprefix(BOM_UTF8).strip()
    if not data:
        raise Unreadable(f"The record is empty. {_CURE}")
    if not data.startswith(b"{"):
        hint = ' For several jobs, send {"jobs": [...]}.' if data.startswith(b"[") else ""
        raise Unreadable(
            f"The record is neither a JSON object nor Avro: it starts with {data[:20]!r}. {_CURE}{hint}"
        )
    if is_deeper_than(MAX_JSON_DEPTH, data):
        raise Unreadable(f"The JSON is nested more than {MAX_JSON_DEPTH} levels deep. Flatten the payload.")
    if has_more_members_than(MAX_ITEMS, data):
        raise Unreadable(f"The JSON object has more than {MAX_ITEMS:,} fields. Put your data under payload.")
    try:
        data.decode()  # msgspec does not check the text of values that it leaves unparsed.
        return OBJECT.decode(data)
    except UnicodeDecodeError as error:
        raise Unreadable(f"The JSON is not valid UTF-8 at byte {error.start}. Save it as UTF-8.") from None
    except DecodeError as error:
        raise Unreadable(f"The record is not valid JSON ({error}). {_CURE}") from None


def _likeliest(members: dict[str, Raw], expected: tuple[type[Record], ...]) -> RecordShape:
    """With no sign of another record it is the first, so that errors speak of the topic's main record."""
    return max(_telltale_fields(expected), key=lambda entry: len(entry[1] & members.keys()))[0]


@cache
def _telltale_fields(expected: tuple[type[Record], ...]) -> list[tuple[RecordShape, set[str]]]:
    """For each record, the required fields that none of the others has."""
    shapes = [shape_of(record_type) for record_type in expected]
    return [
        (shape, set(shape.required).difference(*(other.fields for other in shapes if other is not shape)))
        for shape in shapes
    ]


def _legible(members: dict[str, Raw]) -> dict[str, object]:
    legible: dict[str, object] = {}
    for name in ("id", "queue", "type", "reply_to"):
        if name in members and len(members[name]) <= _LONGEST_LEGIBLE_BYTES:
            with suppress(DecodeError):
                legible[name] = json.decode(members[name])
    return legible


def _can_be_inlined(payload: bytes) -> bool:
    """Whether it would come back byte for byte, from one line."""
    if payload != payload.strip() or b"\n" in payload or b"\r" in payload:
        return False
    if is_deeper_than(MAX_JSON_DEPTH - 1, payload):
        return False
    try:
        json.decode(payload.decode(), type=Raw)
    except (UnicodeDecodeError, DecodeError):
        return False
    return True
