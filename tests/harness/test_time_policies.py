from datetime import UTC, datetime

from pipeline import App, current_job
from pipeline.testing import Harness


def test_the_apps_schedules_tick_as_the_clock_advances():
    app, days = App(), []

    @app.job("digest")
    def digest() -> None:
        days.append(current_job().scheduled_for.day)

    app.schedule("morning", digest.prepare(), cron="0 9 * * *")
    with Harness(app, now=datetime(2030, 1, 1, tzinfo=UTC)) as jobs:
        jobs.advance("8h")
        jobs.assert_not_enqueued(digest)
        jobs.advance("2d1h")
        jobs.drain()
    assert days == [1, 2, 3]


def test_a_rate_refills_with_the_clock_and_other_queues_jobs_use_none_of_it(tmp_path):
    app, config = App(), tmp_path / "pipeline.toml"
    config.write_text(
        '[[queues]]\nname = "emails"\nbudgets = [{ name = "smtp", limit = 6, period_ms = 60000 }]'
    )

    @app.job("work")
    def work() -> None:
        pass

    with Harness(app, config) as jobs:
        app.enqueue_many(work.using(queue="emails").prepare() for _ in range(10))
        app.enqueue_many(work.using(priority="high").prepare() for _ in range(3))
        assert jobs.drain() == 6 + 3
        jobs.advance("9999ms")
        assert jobs.drain() == 0
        jobs.advance("1ms")
        assert jobs.drain() == 1
