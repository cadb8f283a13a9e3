"""Reads policies that a newer release may have published."""

from typing import Any

import msgspec
from msgspec import inspect

from pipeline_state.records.policies import Policies


def read_policies(value: bytes) -> Policies:
    """A file with an unknown key is refused. On `config`, such a key is a newer release's, and is skipped."""
    return msgspec.convert(_known(msgspec.json.decode(value), inspect.type_info(Policies)), Policies)


def _known(value: Any, shape: inspect.Type) -> Any:
    match shape, value:
        case inspect.StructType(), dict():
            fields = {field.encode_name: field.type for field in shape.fields}
            return {name: _known(inner, fields[name]) for name, inner in value.items() if name in fields}
        case inspect.ListType(), list():
            return [_known(item, shape.item_type) for item in value]
        case inspect.UnionType(), _:
            for member in shape.types:
                value = _known(value, member)
    return value
