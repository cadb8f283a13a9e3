"""The manual's tables say what the code does."""

import json
import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import get_type_hints
from uuid import UUID

import pytest

import pipeline
from pipeline import App, PipelineError, Rejected
from pipeline.kafka.layout import namespace_topics
from pipeline.kinds.options import JOB_OPTIONS, KIND_OPTIONS
from pipeline.settings import Settings
from pipeline.testing import Harness
from pipeline.wire.topics import Topics
from pipeline_state.records import policies
from pipeline_state.records.options import BackoffPolicy, RetentionPolicy
from tests.docs.pages import quoted, table_after, text_of

REFERENCE = "docs/reference.md"
EXPORTS = [getattr(pipeline, name) for name in pipeline.__all__]
ERRORS = [export for export in EXPORTS if isinstance(export, type) and issubclass(export, PipelineError)]
REJECTIONS = {error for error in ERRORS if issubclass(error, Rejected)} - {Rejected}


class Shipping(Enum):
    EXPRESS = "express"


def names_in(heading, page=REFERENCE):
    return {name for row in table_after(page, heading) for name in quoted(row[0])}


def fields(record):
    return set(record.__struct_fields__)


def test_the_reference_has_every_option_and_setting_and_no_others():
    assert names_in("Option") == JOB_OPTIONS | KIND_OPTIONS
    assert names_in("Setting") == set(Settings.model_fields)


def test_the_reference_has_every_policy_key_where_it_may_be_set():
    shared = fields(policies.Overrides)
    assert names_in("In `[server]`") == fields(policies.Server)
    assert names_in("In `[limits]` only") == fields(policies.Limits) - shared
    assert names_in("In `[limits]` or") == shared
    assert [set(quoted(keys)) for _, keys in table_after(REFERENCE, "Entry")] == [
        fields(policies.QueueEntry) - shared,
        *map(
            fields, (policies.BudgetEntry, policies.TypeEntry, policies.ScheduleEntry, policies.NotifyEntry)
        ),
    ]
    assert fields(BackoffPolicy) | fields(RetentionPolicy) <= set(quoted(text_of(REFERENCE)))


def test_the_references_numeric_defaults_are_those_in_force():
    with Harness(app := App()):
        policy = app.policy("default")
    units_ms = {"": 1, "minutes": 60_000, "hours": 3_600_000, "days": 86_400_000}
    stated = {
        name.strip("`"): int(match[1].replace(",", "")) * units_ms[match[2]]
        for heading in ("In `[limits]` only", "In `[limits]` or")
        for name, default, _ in table_after(REFERENCE, heading)
        if (match := re.fullmatch(r"([\d,]+) ?([a-z]*)", default))
    }
    assert "dedup_window_ms" in stated
    assert stated == {name: getattr(policy, name) for name in stated}


def test_the_reference_has_every_rejection_with_its_fields_and_every_other_error():
    stated = {
        name.strip("`"): set(quoted(carried)) for name, carried, _ in table_after(REFERENCE, "Rejection")
    }
    assert stated == {error.__name__: set(get_type_hints(error)) for error in REJECTIONS}
    assert names_in("Error") == {
        error.__name__ for error in set(ERRORS) - REJECTIONS - {Rejected, PipelineError}
    }


def test_the_page_on_data_has_every_topic():
    topics = {
        spec.name.removeprefix("jobs.") for spec in namespace_topics(Topics("jobs"), 1, policies.Policies())
    }
    assert names_in("Topic", "docs/data.md") == topics | {"ready.<queue>.<bucket>", "dead.<queue>"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("datetime", datetime(2030, 1, 7, 9, tzinfo=UTC)),
        ("date", date(2030, 1, 7)),
        ("time", time(9)),
        ("timedelta", timedelta(minutes=90)),
        ("UUID", UUID(int=7)),
        ("Decimal", Decimal("19.90")),
        ("Enum", Shipping.EXPRESS),
        ("bytes", b"hi"),
    ],
)
def test_an_argument_has_the_json_form_that_is_shown(name, value):
    def handler(argument: type(value)) -> None: ...

    [shown] = [row[2] for row in table_after("docs/jobs.md", "Annotation") if name in quoted(row[0])]
    assert App().job("typed")(handler).prepare(value).payload == {"argument": json.loads(shown.strip("`"))}
