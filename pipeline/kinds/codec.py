"""Checks, writes and reads the values of one annotation.

    value                    JSON form
    dataclass, model         an object, by field name
    datetime, date, time     ISO 8601 text; a zone travels as its offset
    timedelta                an ISO 8601 duration
    UUID, Decimal            text
    enum                     its value
    bytes                    standard base64 (MessagePack: native bytes)
    tuple, set               a list
    NaN, infinity            none: refused (MessagePack carries them)

The annotation decides what is read back. So under `Any`, or in a union with `str`, a datetime arrives as
text, and an instance of a subclass arrives as the annotated class. What could not be read back is refused,
and so is a dict or a set that would arrive with fewer entries.
"""

import dataclasses
import logging
import math
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import msgspec
from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, SchemaSerializer, SchemaValidator, from_json, to_json

from pipeline.base.errors import shown
from pipeline.base.repeats import Repeats
from pipeline.kinds.schema import JSON_FORMS, Misfit, as_base64, as_builtins, with_json_forms
from pipeline_state.payloads.paths import Path
from pipeline_state.payloads.structured import check_nesting, encode_payload, may_nest_too_deeply
from pipeline_state.records.options import JSON

OnUnknown = Callable[[list[str]], None]  # takes the fields that a payload has and an annotation lacks

_UNKNOWN_FIELD_ERRORS = ("extra_forbidden", "unexpected_keyword_argument")
_MAY_BE_LOSSY = re.compile(rb"NaN|Infinity|\*{10}")
_PYDANTICS_PREAMBLE = re.compile(r"Error (?:serializing to JSON|calling function `\w+`): (?:\w+Error: )?")
_PROBLEMS_SHOWN = 5
_PLAIN_KINDS = frozenset(
    {"any", "none", "bool", "int", "float", "str", "nullable", "union", "list", "dict"}
    | {"typed-dict", "typed-dict-field"}
)
_PLAIN_CHILDREN = ("schema", "items_schema", "keys_schema", "values_schema", "extras_schema")
_SCALARS = frozenset({str, int, float, bool, type(None)})

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode

_warnings = Repeats()

log = logging.getLogger("pipeline.client")


class ValueCodec:
    def __init__(self, annotation: Any) -> None:
        adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        adapter.rebuild()  # raises a NameError while a model refers to a class that is not defined yet
        schema = with_json_forms(adapter.core_schema)
        self._schema = adapter.core_schema
        self._checker = adapter.validator
        self._is_plain = _is_plain_schema(adapter.core_schema)
        self._reader = _reader_of(schema)
        self._writer = SchemaSerializer(schema, JSON_FORMS, _use_prebuilt=False)

    def check(self, value: object, owner: str) -> Any:
        """The value as the annotation takes it. `owner` says whose it is, in a warning."""
        try:
            checked = self._checker.validate_python(value, strict=True, by_name=True)
        except ValidationError as error:
            raise _misfit(error) from None
        if not _is_same(value, checked):
            _compare_entries(value, checked, owner, has_travelled=False)
        return checked

    def write(self, value: object, owner: str, encoding: str = JSON) -> bytes:
        """The value's bytes. `owner` says whose it is, in a warning."""
        if self._is_plain and encoding == JSON and (data := _plain_json(value)):
            return data
        try:
            data = self._writer.to_json(value, by_alias=False, round_trip=True, warnings="error")
        except PydanticSerializationError as error:
            reason = _PYDANTICS_PREAMBLE.sub("", " ".join(str(error).split()))
            raise Misfit(f"{self._unwritable_field(value)}{reason[:300]}") from None
        is_final = encoding == JSON and not _MAY_BE_LOSSY.search(data) and not may_nest_too_deeply(data)
        encoded = data if is_final else _checked_and_encoded(data, value, encoding)
        try:
            arrived = self.read(data)
        except Misfit as error:
            raise Misfit(f"it could not be read back from its JSON form: {error}") from None
        if not _is_same(value, arrived):
            _compare_entries(value, arrived, owner, has_travelled=True)
        return encoded

    def read(self, json: bytes, on_unknown: OnUnknown | None = None) -> Any:
        """The value. Fields that the annotation lacks are dropped, once `on_unknown` has been told."""
        if on_unknown is not None:
            try:
                return self._exact_reader.validate_json(json, by_name=True)
            except ValidationError as error:
                if fields := _unknown_fields(error):
                    on_unknown(fields)
        try:
            return self._reader.validate_json(json, by_name=True)
        except ValidationError as error:
            raise _misfit(error) from None

    def read_value(self, value: object, on_unknown: OnUnknown | None = None) -> Any:
        """Reads a parsed value by way of JSON, so that every encoding gives the same values and errors."""
        try:
            json = to_json(as_builtins(value), inf_nan_mode="constants")
        except (TypeError, ValueError, RecursionError) as error:
            raise Misfit(f"the payload has no JSON form: {error}") from None
        return self.read(json, on_unknown)

    @cached_property
    def _exact_reader(self) -> SchemaValidator:
        return _reader_of(with_json_forms(self._schema, forbids_unknown=True))

    def _unwritable_field(self, value: object) -> str:
        for name, item in value.items() if isinstance(value, dict) else ():
            try:
                self._writer.to_json({name: item}, round_trip=True, warnings="error")
            except PydanticSerializationError:
                return f"{_field((name,))}: "
        return ""


def _reader_of(schema: Any) -> SchemaValidator:
    # A model's prebuilt validator, like its serializer, would ignore the rewritten schema.
    return SchemaValidator(schema, {**JSON_FORMS, "strict": True}, _use_prebuilt=False)


def _unknown_fields(error: ValidationError) -> list[str]:
    """Names each by its parameter and itself, since the indexes and keys between differ from job to job."""
    problems = error.errors(include_url=False, include_input=False)
    paths = [problem["loc"] for problem in problems if problem["type"] in _UNKNOWN_FIELD_ERRORS]
    # A union complains for each of its members, also for those that the value never was.
    misfits = {each["loc"][:-1] for each in problems if each["type"] not in _UNKNOWN_FIELD_ERRORS} - {()}
    paths = [path for path in paths if path[:-1] not in misfits] or paths
    return list(dict.fromkeys(".".join(map(str, path[:1] + path[1:][-1:]))[:200] for path in paths))


def _is_same(sent: object, arrived: object) -> bool:
    try:
        return bool(sent == arrived)
    except Exception:  # some classes, such as arrays, refuse to be compared
        return False


def _compare_entries(
    sent: object, arrived: object, owner: str, path: Path = (), *, has_travelled: bool
) -> None:
    """Refuses a dict or a set whose entries would merge in travel. A user's validator may drop what it likes.

    It warns once of keys that only turn into text, and of fields that the annotation does not declare.
    """
    sent, arrived = (each.root if isinstance(each, RootModel) else each for each in (sent, arrived))
    if isinstance(sent, (set, frozenset)) and isinstance(arrived, (set, frozenset)):
        if has_travelled and len(arrived) < len(sent):
            raise Misfit(f"{_field(path)}: two of this set's items would arrive as one. Give them one type")
        return
    before, after = _parts(sent), _parts(arrived)
    if (
        has_travelled
        and isinstance(sent, Mapping)
        and after
        and not all(isinstance(key, str) for key in sent)
    ):
        if len(after) < len(before):
            raise Misfit(
                f"{_field(path)}: keys travel as text, and two of this dict's would become one. "
                "Give them one type"
            )
        keys = list(zip(before, after, strict=False))
        if any(isinstance(new, str) and not isinstance(old, str) for old, new in keys):
            message = "In %s, the keys of %s arrive as text. Annotate their type, as in dict[int, str]."
            _warn_once("keys_become_text", message, owner, path, _field(path))
    else:
        keys = [(key, key) for key in before if key in after]
        if len(keys) < len(before) and isinstance(sent, type(arrived)):
            dropped = _field((*path, next(key for key in before if key not in after)))
            message = "In %s, %s is not sent, since its annotation leaves it out."
            _warn_once("field_not_sent", message, owner, path, dropped)
    for old, new in keys:
        if type(before[old]) not in _SCALARS:
            _compare_entries(before[old], after[new], owner, (*path, old), has_travelled=has_travelled)


def _warn_once(event: str, message: str, owner: str, path: Path, place: str) -> None:
    if _warnings.is_news((event, owner, path[:1])):
        log.warning(message, owner, place, extra={"event": event})


def _parts(value: object) -> Mapping[Any, object]:
    """What a container holds, by key, index or field name."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, (list, tuple, deque)):
        return dict(enumerate(value))
    if isinstance(value, BaseModel):
        return dict(BaseModel.__iter__(value))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return msgspec.structs.asdict(value) if isinstance(value, msgspec.Struct) else {}


def _checked_and_encoded(json: bytes, sent: object, encoding: str) -> bytes:
    try:
        form = from_json(json)
        check_nesting(form)
        _refuse_losses(form, sent, encoding)
        return json if encoding == JSON else encode_payload(_with_native_bytes(form, sent), encoding)
    except ValueError as error:
        raise Misfit(str(error)) from None


def _misfit(error: ValidationError) -> Misfit:
    problems = [
        f"{_field(problem['loc'])}: {problem['msg']}"
        + ("" if problem["type"] == "missing" else f", but received {shown(problem['input'])}")
        for problem in error.errors(include_url=False)[:_PROBLEMS_SHOWN]
    ]
    if error.error_count() > _PROBLEMS_SHOWN:
        problems.append(f"and {error.error_count() - _PROBLEMS_SHOWN} more")
    return Misfit("; ".join(problems))


def _field(path: Path) -> str:
    steps = (
        f".{step}" if isinstance(step, str) and step.isidentifier() else f"[{shown(step)}]" for step in path
    )
    return "".join(steps).removeprefix(".") or "the value"


def _refuse_losses(form: object, sent: object, encoding: str, path: Path = ()) -> None:
    if isinstance(sent, (Secret, SecretStr, SecretBytes)) and form == str(sent):
        raise Misfit(
            f"{_field(path)}: a secret would arrive as its mask. Send its name, or its value as text"
        )
    if encoding == JSON and isinstance(form, float) and not math.isfinite(form):
        raise Misfit(
            f"{_field(path)}: JSON has no {form}. "
            "Use None or, in a payload, the encoding 'application/msgpack'"
        )
    for step, item, sent_item in _side_by_side(form, sent):
        _refuse_losses(item, sent_item, encoding, (*path, step))


def _with_native_bytes(form: object, sent: object) -> object:
    if isinstance(form, (dict, list)):
        items = {
            step: _with_native_bytes(item, sent_item) for step, item, sent_item in _side_by_side(form, sent)
        }
        return items if isinstance(form, dict) else list(items.values())
    return sent if isinstance(sent, bytes) and form == as_base64(sent) else form


def _side_by_side(form: object, sent: object) -> Iterator[tuple[str | int, object, object]]:
    """The parts of a JSON form, each with the value that it was written from, where that can be told."""
    if isinstance(form, dict) and not isinstance(sent, Mapping):
        yield from ((name, item, getattr(sent, name, None)) for name, item in form.items())
    elif isinstance(form, (dict, list)):
        originals = list(sent.values()) if isinstance(sent, Mapping) else sent
        if not isinstance(originals, (list, tuple)) or len(originals) != len(form):
            originals = [None] * len(form)
        items = form.items() if isinstance(form, dict) else enumerate(form)
        yield from ((step, item, original) for (step, item), original in zip(items, originals, strict=True))


def _is_plain_schema(schema: Any) -> bool:
    """Whether a Pydantic schema would write plain values just as they are."""
    if isinstance(schema, tuple):  # a union's choice, with a label
        schema = schema[0]
    if schema["type"] == "function-after":
        return schema["function"]["function"] is check_is_plain
    if schema["type"] not in _PLAIN_KINDS or any(key.startswith("serialization") for key in schema):
        return False
    children = [schema[key] for key in _PLAIN_CHILDREN if key in schema]
    return all(
        map(_is_plain_schema, [*children, *schema.get("choices", ()), *schema.get("fields", {}).values()])
    )


def _plain_json(value: object) -> bytes | None:
    """The fast path: msgspec's JSON, if the value comes back equal. NaN, a set or a datetime would not."""
    try:
        data = _encode(value)
        return data if not may_nest_too_deeply(data) and _decode(data) == value else None
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError):
        return None


def check_is_plain(value: object) -> object:
    """Refuses what is not plain JSON, since with no annotation nothing could rebuild it from that form."""
    try:
        if type(value) in _SCALARS or _plain_json(value) or as_builtins(value) == value:
            return value
    except (TypeError, ValueError, RecursionError):
        pass
    raise ValueError("a parameter with no annotation takes only plain JSON values, so annotate it")
