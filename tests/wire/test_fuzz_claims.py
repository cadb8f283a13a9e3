"""The fuzzer's claims, on its seeds and on the hardest inputs known."""

import json

import pytest

from tests.contracts.writing import logical, record
from tests.wire.fuzz_targets import SEEDS, TARGETS, read_under_foreign_schema


@pytest.mark.parametrize("name", TARGETS)
def test_the_claims_hold_for_every_seed_cut_off_anywhere(name):
    for seed in SEEDS[name]:
        for size in range(len(seed) + 1):
            TARGETS[name](seed[:size])


ODD_TYPES = [
    *({"type": "fixed", "name": "F", "size": size} for size in (-1, 2**62, "1", 1.5, None)),
    *({"type": "enum", "name": "E", "symbols": symbols} for symbols in ([], "ab", {"a": 1})),
    *(logical("decimal", "bytes", precision=10**20, scale=scale) for scale in (10**19, 10**9)),
    logical(["date"], "int"),
    {"type": {"type": "string"}},
    {"type": "error", "name": "Failure", "fields": []},
    record("string", inner="string"),
    record("Loop", again="Loop"),
    [["string"]],
    [],
]


@pytest.mark.parametrize("odd", ODD_TYPES, ids=json.dumps)
@pytest.mark.parametrize("written", [b"", b"\x00", b"\x02\x01", b"\x00\x02k"])
def test_the_claims_hold_for_schemas_that_a_parser_may_let_through(odd, written):
    for schema in (record("Enqueue", key=odd), record("Enqueue", key="string", type=odd, price=odd)):
        for body in (written, b"\x02k" + written * 2):
            read_under_foreign_schema(json.dumps(schema).encode() + b"\0" + body)
