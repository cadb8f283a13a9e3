"""Stores a step's value, and rebuilds it as the type that its function declares."""

from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from inspect import isfunction
from typing import Any, TypeGuard
from uuid import UUID

from msgspec import Raw, json

from pipeline.catalog import Catalog
from pipeline.client.bulk import HandleList
from pipeline.client.connection import Connection
from pipeline.client.handles import Handle
from pipeline.errors import InvalidFlow
from pipeline.kinds.annotations import Annotations
from pipeline.kinds.results import ResultCodec, UnstorableResult
from pipeline_state.records.texts import MAX_RESULT_BYTES

_NULL = b"null"
# A value that no annotation can rebuild is stored as {"$pipeline": [label, value]}.
_LABELLED_START = b'{"$pipeline":['
_LABELLED = json.Decoder(dict[str, tuple[str, Raw]])
# So that `datetime.now` and `uuid.uuid4`, which declare nothing, give what they seem to.
_SCALARS = {scalar.__name__: scalar for scalar in (datetime, date, time, timedelta, UUID, Decimal)}


def write_value(name: str, function: Callable[..., object], value: object) -> bytes:
    if value is None:
        return _NULL
    try:
        label, data = _labelled(function, value)
    except UnstorableResult as error:
        raise _unstorable(name, error.problem) from None
    if label is not None:
        data = json.encode({"$pipeline": [label, Raw(data)]})
    if len(data) > MAX_RESULT_BYTES:
        raise _unstorable(name, f"it may be {MAX_RESULT_BYTES} bytes as JSON, and this is {len(data)}")
    return data


def read_value(function: Callable[..., object], data: bytes, connection: Connection, catalog: Catalog) -> Any:
    if data == _NULL:
        return None
    if not data.startswith(_LABELLED_START):
        return _codec_of(function).read(data)
    label, raw = _LABELLED.decode(data)["$pipeline"]
    if label in ("handle", "handles"):
        handles = [
            Handle[Any](connection, queue, job_id, kind=catalog.kinds.get(job_type))
            for queue, job_id, job_type in json.decode(raw)
        ]
        return handles[0] if label == "handle" else handles
    return _codec_of(_SCALARS.get(label, function)).read(bytes(raw))


def _labelled(function: Callable[..., object], value: object) -> tuple[str | None, bytes]:
    """The value as JSON, and any label that it needs."""
    handles = [value] if isinstance(value, Handle) else value
    if _are_handles(handles):
        places = [(one.queue, one.id, one._kind and one._kind.type) for one in handles]
        return "handles" if handles is value else "handle", json.encode(places)
    codec = _codec_of(function)
    if codec.is_untyped and type(value) in _SCALARS.values():
        return type(value).__name__, _codec_of(type(value)).write(value)
    data = codec.write(value)
    return "json" if data.startswith(_LABELLED_START) else None, data


def _are_handles(value: object) -> TypeGuard[Sequence[Handle[Any]]]:
    """An empty sequence is one of handles only if a bulk made it."""
    return isinstance(value, HandleList) or (
        isinstance(value, Sequence) and bool(value) and all(isinstance(one, Handle) for one in value)
    )


def _unstorable(name: str, problem: str) -> InvalidFlow:
    return InvalidFlow(
        f"The value of the step {name!r} cannot be stored: {problem}. Return nothing, or a small value that "
        "fits the function's annotation and has a JSON form, such as an id."
    )


def _codec_of(function: Callable[..., object]) -> ResultCodec:
    name = getattr(function, "__name__", "a step")
    try:
        if _is_lasting(plain := getattr(function, "__func__", function)):
            annotation = _once_declared_by(plain)
        else:
            annotation = function if isinstance(function, type) else _declared_by(function)
        return _codec_for(name, annotation) if _has_hash(annotation) else ResultCodec(name, annotation)
    except (ValueError, TypeError, NameError):  # a built-in has no signature, or a name is not imported
        return _codec_for(name, Any)


def _declared_by(function: Callable[..., object]) -> Any:
    return Annotations(function).return_type()


def _is_lasting(function: object) -> bool:
    """A function that each run makes anew is not worth remembering, and may hold that run's data."""
    return isfunction(function) and "<locals>" not in function.__code__.co_qualname


def _has_hash(annotation: object) -> bool:
    try:
        hash(annotation)
    except TypeError:
        return False
    return True


_codec_for = lru_cache(maxsize=1024)(ResultCodec)
_once_declared_by = lru_cache(maxsize=1024)(_declared_by)
