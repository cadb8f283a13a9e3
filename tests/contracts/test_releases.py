"""Holds `schemas/` to every released version."""

import pytest

from pipeline.contracts.record_checks import check_against_releases, incompatibilities
from pipeline.wire.codec import Codec
from pipeline.wire.schemas import RECORD_TYPES, released_schemas, schema_of
from pipeline_state.records.commands import Enqueue
from tests.contracts.writing import single_object

OURS = schema_of(Enqueue)


def test_the_schemas_are_fully_compatible_with_every_release():
    assert (
        {record.__name__ for record in RECORD_TYPES}
        >= set(released_schemas()["0.1.0"])
        >= {"Enqueue", "Fact"}
    )
    assert list(check_against_releases()) == []


def test_a_released_enqueue_is_read_though_nobody_has_published_it():
    for release in released_schemas().values():
        assert Codec().decode(single_object(release["Enqueue"], {"type": "t"}), (Enqueue,)) == Enqueue(
            type="t"
        )


def changed(name, field):
    others = [each for each in OURS["fields"] if each["name"] != name]
    return OURS | {"fields": others + ([] if field is None else [{"name": name, **field}])}


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (changed("added", {"type": "int"}), "it cannot read the old"),
        (changed("type", None), "the old cannot read it"),
        (changed("priority", {"type": ["null", "long"], "default": None}), "priority may be long"),
        (changed("ready_at", {"type": ["null", "long"], "default": None}), "ready_at may be datetime"),
        (OURS | {"name": "Renamed"}, "name mismatch"),
    ],
)
def test_a_change_that_breaks_either_direction_is_found(new, words):
    assert words in " ".join(incompatibilities(new, OURS))


def test_a_field_with_a_default_may_come_or_go():
    assert incompatibilities(changed("added", {"type": "int", "default": 0}), OURS) == []
    assert incompatibilities(changed("producer", None), OURS) == []
