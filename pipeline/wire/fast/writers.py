"""Compiles a function that appends a record's Avro body to a list of byte strings."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby
from operator import attrgetter
from struct import Struct
from struct import error as PackingError  # noqa: N812
from typing import cast

from msgspec.structs import replace

from pipeline.wire.fast.runs import comes_in_runs, stretches
from pipeline.wire.fast.source import FunctionSource
from pipeline.wire.shapes import AnyScalar, Array, Choice, Map, Nullable, RecordShape, Scalar, Shape
from pipeline_state.payloads.avro.encoding import INTEGER_BITS, MAX_ITEMS, write_integer
from pipeline_state.records.base import Record

Writer = Callable[[Record, list[bytes]], None]
RunWriter = Callable[[Sequence[Record], bytes], list[bytes]]

# What a writer, or joining its parts, raises for a value that does not fit.
WRITE_ERRORS = (ValueError, TypeError, AttributeError, KeyError, OverflowError, PackingError)

_NULL, _NOT_NULL = b"\x00", b"\x02"
_FEW_FIELDS = 2

# Looking up two bytes at a time is several times as fast as a loop over the bits.
_FINAL = [bytes((low,)) for low in range(0x80)]
_FINAL += [bytes((low, high)) for high in range(1, 0x80) for low in range(0x80, 0x100)]
# Not built at first use, since threads that start together would each keep a copy of its 1.6 MB.
_CONSTANTS = {
    # By 14 bits that more bits follow.
    "CONTINUED": [bytes((low, high)) for high in range(0x80, 0x100) for low in range(0x80, 0x100)],
    "FINAL": _FINAL,  # by the last 14 bits
    "SMALL": _FINAL[::2],  # by a number under 8192
    "write_integer": write_integer,
    "pack_double": Struct("<d").pack,
}


@cache
def writer_for(shape: RecordShape) -> Writer:
    source = FunctionSource(f"write_{shape.record_type.__name__}", "record, parts", _CONSTANTS)
    _write_fields(source, shape.fields)
    writer: Writer = source.compile()
    return writer


@cache
def run_writer_for(shape: RecordShape) -> RunWriter:
    """Compiles a function that gives each record's body behind `header`. See `runs`."""
    source = FunctionSource(f"write_{shape.record_type.__name__}_run", "records, header", _CONSTANTS)
    numbered = list(enumerate(stretches(shape)))
    shared_of = attrgetter(*(name for _, (is_shared, fields) in numbered if is_shared for name in fields))
    source.add("bodies, previous = [], None")
    source.add(*(f"values_{number} = None" for number, (is_shared, _) in numbered if is_shared))
    # To compare with a copy takes half as long as to gather the shared fields.
    own = [f"{name}=record.{name}" for _, (shared, fields) in numbered if not shared for name in fields]
    copy = f"{source.constant(replace)}(previous, {', '.join(own)})"
    with source.block("for record in records:"):
        with source.block(f"if previous is None or {copy} != record:"):
            source.add(f"previous, shared = record, {source.constant(shared_of)}(record)")
            stop = 0
            for number, fields in [(number, fields) for number, (is_shared, fields) in numbered if is_shared]:
                start, stop = stop, stop + len(fields)
                with source.block(f"if (values := shared[{start}:{stop}]) != values_{number}:"):
                    source.add(f"values_{number}, parts = values, []")
                    _write_fields(source, fields)
                    source.add(f"stretch_{number} = b''.join(parts)")
        source.add("parts = [header]")
        for number, (is_shared, fields) in numbered:
            if is_shared:
                source.add(f"parts.append(stretch_{number})")
            else:
                _write_fields(source, fields)
        source.add("bodies.append(b''.join(parts))")
    source.add("return bodies")
    writer: RunWriter = source.compile()
    return writer


def _write_fields(source: FunctionSource, fields: dict[str, Shape]) -> None:
    for nullable, group in groupby(fields.items(), key=lambda field: isinstance(field[1], Nullable)):
        if nullable:
            _write_nullable_fields(source, {name: cast(Nullable, field).inner for name, field in group})
        else:
            for name, field in group:
                source.add(f"value = record.{name}")
                _write(source, field, "value")


def _write_nullable_fields(source: FunctionSource, fields: dict[str, Shape]) -> None:
    """Most of these neighbours are null, so nulls are counted, and go out with the next set field."""
    if len(fields) <= _FEW_FIELDS:
        for name, field in fields.items():
            source.add(f"if (value := record.{name}) is None: parts.append({_NULL!r})")
            with source.block("else:"):
                source.add(f"parts.append({_NOT_NULL!r})")
                _write(source, field, "value")
        return
    nulls = [_NULL * count for count in range(len(fields) + 1)]
    nulls_then_set = source.constant([run + _NOT_NULL for run in nulls])
    source.add("written = 0")
    for index, (name, field) in enumerate(fields.items()):
        with source.block(f"if (value := record.{name}) is not None:"):
            source.add(f"parts.append({nulls_then_set}[{index} - written])", f"written = {index + 1}")
            _write(source, field, "value")
    source.add(f"parts.append({source.constant(nulls)}[{len(fields)} - written])")


def _write(source: FunctionSource, shape: Shape, value: str) -> None:
    match shape:
        case Scalar("string"):
            source.add(f"{value} = {value}.encode()")
            _write(source, Scalar("bytes"), value)
        case Scalar("bytes"):
            source.add(f"size = len({value})")
            source.add("parts.append(SMALL[size] if size < 8192 else write_integer(size))")
            source.add(f"parts.append({value})")
        case Scalar("boolean"):
            source.add(
                rf"if {value} is False: parts.append(b'\x00')",
                rf"elif {value} is True: parts.append(b'\x01')",
                "else: raise TypeError",
            )
        case Scalar("double"):
            source.add(f"parts.append(pack_double({value}))")
        case Scalar(avro_type):
            _write_integer(source, value, INTEGER_BITS[avro_type])
        case Choice(values):
            written = {choice: write_integer(len(choice.encode())) + choice.encode() for choice in values}
            source.add(f"parts.append({source.constant(written)}[{value}])")
        case AnyScalar():
            _write_any_scalar(source, value)
        case Array() | Map():
            _write_collection(source, shape, value)
        case RecordShape():
            source.add(f"{source.constant(writer_for(shape))}({value}, parts)")
        case Nullable():
            raise TypeError("Only a field may be null, and not an item of an array or a map.")


def _write_integer(source: FunctionSource, value: str, bits: int) -> None:
    source.add(f"if 0 <= {value} < 8192: parts.append(SMALL[{value}])")
    with source.block(f"elif 0 <= {value} < {2**27}:"):
        source.add(f"parts.append(CONTINUED[{value} << 1 & 16383])", f"parts.append(FINAL[{value} >> 13])")
    if bits == 64:
        with source.block(f"elif 0 <= {value} < {2**41}:"):  # every instant until 2039
            source.add(
                f"parts.append(CONTINUED[({value} & 8191) << 1])",
                f"{value} >>= 13",
                f"parts.append(CONTINUED[{value} & 16383])",
                f"parts.append(FINAL[{value} >> 14])",
            )
    source.add(f"else: parts.append(write_integer({value}, {bits}))")


def _write_any_scalar(source: FunctionSource, value: str) -> None:
    python_types = {"boolean": "bool", "long": "int", "double": "float", "string": "str"}
    for index, branch in enumerate(AnyScalar.branches):
        with source.block(f"{'elif' if index else 'if'} isinstance({value}, {python_types[branch]}):"):
            source.add(f"parts.append({write_integer(index)!r})")
            _write(source, Scalar(branch), value)
    source.add("else: raise TypeError")


def _write_collection(source: FunctionSource, shape: Array | Map, value: str) -> None:
    key, item = source.variable("key"), source.variable("item")
    containers = source.constant((list, tuple) if isinstance(shape, Array) else dict)
    source.add(f"if not isinstance({value}, {containers}): raise TypeError")
    with source.block(f"if {value}:"):
        source.add(f"size = len({value})", f"if size > {MAX_ITEMS}: raise ValueError")
        source.add("parts.append(SMALL[size] if size < 8192 else write_integer(size))")
        if isinstance(shape, Array) and comes_in_runs(shape.items):
            source.add(f"parts += {source.constant(run_writer_for(shape.items))}({value}, b'')")
        elif isinstance(shape, Array):
            with source.block(f"for {item} in {value}:"):
                _write(source, shape.items, item)
        else:
            with source.block(f"for {key}, {item} in {value}.items():"):
                _write(source, Scalar("string"), key)
                _write(source, shape.values, item)
    source.add(r"parts.append(b'\x00')")
