"""What a job takes from its kind, its batch or its schedule must never change when or whether it runs."""

import pytest

from pipeline import App, Batch, InvalidOption, Retention
from pipeline.testing import Harness


def test_a_contribution_with_another_delay_starts_a_batch_of_its_own():
    app, runs = App(), []

    @app.job("index", batch=Batch(path=".ids", limit=10))
    def index(ids: list[int]) -> None:
        runs.append(ids)

    with Harness(app) as jobs:
        index.enqueue([1])
        index.using(delay="1h").enqueue([2])
        index.using(delay="1h").enqueue([3])
        jobs.drain()
        assert runs == [[1]]
        jobs.advance("1h")
        jobs.drain()
    assert runs == [[1], [2, 3]]


def test_a_call_that_sets_one_retention_keeps_the_other_of_its_kind():
    work = App().job("work", retention=Retention(dead="2s"))(lambda: None)
    retention = work.using(retention=Retention(completed="1s")).prepare()._record.retention
    assert (retention.completed_ms, retention.dead_ms) == (1000, 2000)


def test_a_schedule_whose_ticks_would_be_duplicates_is_refused():
    app = App()
    with pytest.raises(InvalidOption, match="idempotency_key"):
        app.schedule("digest", app.prepare("work", idempotency_key="once"), every="1m")
