"""Rewrites a Pydantic schema so that every value in it, inside users' models too, has one JSON form.

Left alone, a model would write bytes as UTF-8 and NaN as null, and a set in an order that differs from
process to process, as would any key derived from it.
"""

from base64 import b64encode
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from enum import Enum
from functools import partial
from typing import Any

import msgspec
from pydantic import BaseModel, EncodedBytes
from pydantic_core import CoreConfig, core_schema, to_jsonable_python

JSON_FORMS = CoreConfig(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")

# The keys of a schema under which other schemas are found.
_CHILDREN = frozenset(
    {"schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "arguments_schema"}
    | {"lax_schema", "strict_schema", "json_schema", "python_schema", "serialization"}
    | {"fields", "choices", "steps", "definitions"}
)


class Misfit(ValueError):
    """A value does not fit its annotation, or has no form in the encoding. The message names the field."""


def with_json_forms(schema: Any, *, forbids_unknown: bool = False, is_lax: bool = False) -> Any:
    """A copy of the schema. If it `forbids_unknown`, it refuses the fields that it would ignore."""
    rewrite = partial(with_json_forms, forbids_unknown=forbids_unknown, is_lax=is_lax)
    if isinstance(schema, (list, tuple)):
        return type(schema)(map(rewrite, schema))
    if not isinstance(schema, dict):
        return schema
    kind = schema.get("type")
    if not isinstance(kind, str):
        return {name: rewrite(item) for name, item in schema.items()}
    if schema.get("custom_init"):
        return schema  # its `__init__` validates by the model's own settings
    if kind == "function-after" and isinstance(encoded := _owner_of_validator(schema), EncodedBytes):
        return _encoded_once(encoded)
    # Below these validators JSON has become Python values, where a strict datetime would refuse a string.
    is_lax = is_lax or kind in ("function-before", "function-wrap")
    node = {key: rewrite(item, is_lax=is_lax) if key in _CHILDREN else item for key, item in schema.items()}
    if is_lax:
        node.setdefault("strict", False)
    if kind in ("model", "dataclass", "typed-dict"):
        node["config"] = {**node.get("config", {}), **JSON_FORMS}
        if forbids_unknown and _reads_all_that_it_writes(schema):
            node["config"].setdefault("extra_fields_behavior", "forbid")  # a class's own choice stands
            if node.get("extra_behavior") == "ignore":
                del node["extra_behavior"]
    if kind in _SERIALIZERS:
        node.setdefault("serialization", _SERIALIZERS[kind])
    if kind == "union":
        return _with_text_first(node)
    if kind == "literal" and any(isinstance(value, Enum) for value in node["expected"]):
        return _reading_members(node, node["expected"])
    if kind == "dict" and (keys := node.get("keys_schema", {})).get("type") == "enum":
        node["keys_schema"] = _reading_members(keys, keys["members"], as_keys=True)
    return node


def _reads_all_that_it_writes(schema: dict[str, Any]) -> bool:
    """False for a class with a serializer of its own, or with a field that its `__init__` does not take."""
    inner = schema
    while "schema" in inner and "serialization" not in inner:
        inner = inner["schema"]
    fields = inner["fields"] if inner["type"] == "dataclass-args" else ()
    return "serialization" not in inner and all(field.get("init", True) for field in fields)


def as_base64(data: bytes) -> str:
    """Base64 in the standard alphabet, which other languages expect. Pydantic's is the one for URLs."""
    return b64encode(data).decode()


def as_builtins(value: object) -> Any:
    """The JSON form of a value that no annotation describes."""
    form = msgspec.to_builtins(value, str_keys=True, enc_hook=_unknown_to_msgspec)
    return form if form is value else _with_sets_sorted(form, value)


def _with_sets_sorted(form: Any, value: object) -> Any:
    if isinstance(value, (set, frozenset)):
        return sorted(map(as_builtins, value), key=repr)
    if isinstance(value, dict):
        if len(form) < len(value):
            raise ValueError("keys travel as text, and two of this dict's would become one")
        return {
            name: _with_sets_sorted(form[name], item) for name, item in zip(form, value.values(), strict=True)
        }
    if isinstance(value, (list, tuple)):
        return list(map(_with_sets_sorted, form, value))
    return form


def _unknown_to_msgspec(value: object) -> object:
    if isinstance(value, Iterator):
        raise TypeError(f"a {type(value).__name__} may have no end: make it a list")
    return (
        as_builtins(value.model_dump(round_trip=True))
        if isinstance(value, BaseModel)
        else to_jsonable_python(value)
    )


def _in_fixed_order(value: object, serialize: Callable[[object], list[object]]) -> list[object]:
    return sorted(serialize(value), key=repr)


def _in_whole_minutes(value: object, serialize: Callable[[object], object]) -> object:
    """Writes in UTC a datetime whose offset has seconds, as old zones had. ISO 8601 would drop them."""
    if isinstance(value, datetime) and (value.utcoffset() or timedelta()) % timedelta(minutes=1):
        value = value.astimezone(UTC)
    return serialize(value)


def _with_text_first(union: dict[str, Any]) -> dict[str, Any]:
    """Makes a union try `str` first, so that text stays text even if it looks like a UUID or a date."""
    texts = [choice for choice in union["choices"] if _kind_of_choice(choice) == "str"]
    others = [choice for choice in union["choices"] if _kind_of_choice(choice) != "str"]
    if not texts or not others:
        return union
    if "bytes" in map(_kind_of_choice, others):
        raise Misfit("bytes travel as text, so `bytes | str` could not be told apart. Take one of them")
    return {**union, "mode": "left_to_right", "choices": [*texts, core_schema.union_schema(others)]}


def _kind_of_choice(choice: Any) -> object:
    return (choice[0] if isinstance(choice, tuple) else choice)["type"]


def _reading_members(node: Any, members: list[object], *, as_keys: bool = False) -> core_schema.CoreSchema:
    """Reads an enum's member from its value in a `Literal` or as a key, which Pydantic would not."""
    forms = [(as_builtins(member), member) for member in members if isinstance(member, Enum)]

    def member_for(value: object) -> object:
        return next((member for form, member in forms if (str(form) if as_keys else form) == value), value)

    return core_schema.no_info_before_validator_function(member_for, node, ref=node.pop("ref", None))


def _owner_of_validator(schema: dict[str, Any]) -> object:
    return getattr(schema["function"]["function"], "__self__", None)


def _encoded_once(encoded: EncodedBytes) -> core_schema.CoreSchema:
    """A schema for `Base64Bytes` and its like, which are text already and must not be encoded again."""
    return core_schema.no_info_after_validator_function(
        lambda text: encoded.encoder.decode(text.encode()),
        core_schema.str_schema(),
        serialization=core_schema.plain_serializer_function_ser_schema(
            lambda data: encoded.encode(data).decode()
        ),
    )


_SERIALIZERS = {
    "any": core_schema.plain_serializer_function_ser_schema(as_builtins, when_used="json"),
    "bytes": core_schema.plain_serializer_function_ser_schema(as_base64, when_used="json"),
    "datetime": core_schema.wrap_serializer_function_ser_schema(_in_whole_minutes, when_used="json"),
    "set": core_schema.wrap_serializer_function_ser_schema(_in_fixed_order, when_used="json"),
    "frozenset": core_schema.wrap_serializer_function_ser_schema(_in_fixed_order, when_used="json"),
}
