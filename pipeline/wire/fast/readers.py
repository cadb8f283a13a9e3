"""Compiles a function that reads a record's Avro body at a position, and returns the position after it.

A reader takes what Avro libraries write in practice. It raises on all else, which includes a few valid
oddities (an array in several blocks, an index padded with zeros), so a failure here is not yet a verdict.
A slice past the end of the data does not raise, but leaves the position past the end: check it.
"""

from collections.abc import Callable
from functools import cache
from struct import Struct
from struct import error as PackingError  # noqa: N812
from typing import Any

from pipeline.wire.fast.source import FunctionSource
from pipeline.wire.limits import MAX_ITEMS
from pipeline.wire.shapes import (
    INTEGER_BITS,
    AnyScalar,
    Array,
    Choice,
    Map,
    Nullable,
    RecordShape,
    Scalar,
    Shape,
)
from pipeline.wire.varints import read_integer

Reader = Callable[[bytes, int], tuple[Any, int]]

READ_ERRORS = (ValueError, LookupError, OverflowError, PackingError)

_CONSTANTS = {
    "read_integer": read_integer,
    "unpack_double": Struct("<d").unpack_from,
    # By an integer's first byte: its value, or None if more bytes follow.
    "INTEGERS": [read_integer(bytes((byte,)), 0)[0] if byte < 0x80 else None for byte in range(256)],
    # The same for a size, and None if it is negative too.
    "SIZES": [byte >> 1 if byte < 0x80 and not byte & 1 else None for byte in range(256)],
}


@cache
def reader_for(shape: RecordShape) -> Reader:
    source = FunctionSource(f"read_{shape.record_type.__name__}", "data, position", _CONSTANTS)
    for name, field in shape.fields.items():
        _read(source, field, f"field_{name}")
    arguments = ", ".join(f"{name}=field_{name}" for name in shape.fields)
    source.add(f"return {source.constant(shape.record_type)}({arguments}), position")
    reader: Reader = source.compile()
    return reader


def _read(source: FunctionSource, shape: Shape, target: str) -> None:
    match shape:
        case Nullable(inner):
            source.add(f"if not (byte := data[position]): {target} = None; position += 1")
            with source.block("elif byte == 2:"):
                source.add("position += 1")
                _read(source, inner, target)
            source.add("else: raise ValueError")
        case Scalar("string"):
            _read_sized(source, f"{target} = data[start:position].decode()")
        case Scalar("bytes"):
            _read_sized(source, f"{target} = data[start:position]")
        case Choice(values):
            choices = source.constant({choice.encode(): choice for choice in values})
            _read_sized(source, f"{target} = {choices}[data[start:position]]")
        case Scalar("boolean"):
            source.add(f"{target} = (False, True)[data[position]]", "position += 1")
        case Scalar("double"):
            source.add(f"[{target}] = unpack_double(data, position)", "position += 8")
        case Scalar(avro_type):
            source.add(
                f"if ({target} := INTEGERS[data[position]]) is not None: position += 1",
                f"else: {target}, position = read_integer(data, position, {INTEGER_BITS[avro_type]})",
            )
        case AnyScalar():
            source.add("byte = data[position]", "position += 1")
            for index, branch in enumerate(AnyScalar.branches):
                with source.block(f"{'elif' if index else 'if'} byte == {index * 2}:"):
                    _read(source, Scalar(branch), target)
            source.add("else: raise ValueError")
        case Array() | Map():
            _read_collection(source, shape, target)
        case RecordShape():
            source.add(f"{target}, position = {source.constant(reader_for(shape))}(data, position)")


def _read_sized(source: FunctionSource, assignment: str) -> None:
    source.add("if (size := SIZES[data[position]]) is not None: start = position + 1")
    with source.block("else:"):
        source.add("size, start = read_integer(data, position)", "if size < 0: raise ValueError")
    source.add("position = start + size", assignment)


def _read_collection(source: FunctionSource, shape: Array | Map, target: str) -> None:
    key, item = source.variable("key"), source.variable("item")
    source.add(f"{target} = {'[]' if isinstance(shape, Array) else '{}'}")
    with source.block("if data[position]:"):
        source.add("size, position = read_integer(data, position)")
        source.add(f"if not 0 < size <= {MAX_ITEMS}: raise ValueError")
        with source.block("for _ in range(size):"):
            if isinstance(shape, Array):
                _read(source, shape.items, item)
                source.add(f"{target}.append({item})")
            else:
                _read(source, Scalar("string"), key)
                _read(source, shape.values, item)
                source.add(f"{target}[{key}] = {item}")
        source.add("if data[position]: raise ValueError")
    source.add("position += 1")
    if isinstance(shape, Array) and shape.container is tuple:
        source.add(f"{target} = tuple({target})")
