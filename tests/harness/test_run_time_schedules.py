import asyncio
import importlib
import threading
from datetime import UTC, datetime

import pytest

from pipeline import App, InvalidOption, ScheduleDeclared, current_job
from pipeline.admin import ScheduleNotFound
from pipeline.testing import Harness

MONDAY = datetime(2030, 1, 7, tzinfo=UTC)


@pytest.fixture
def app():
    app = App()
    app.runs = []

    @app.job("digest", queue="emails")
    def digest(user_id: int, note: str | None = None) -> None:
        app.runs.append((user_id, f"{current_job().scheduled_for:%a %H:%M}"))

    app.digest = digest
    app.schedule("declared", digest.prepare(0), cron="@yearly")
    return app


@pytest.fixture
def jobs(app):
    with Harness(app, now=MONDAY) as harness:
        yield harness


def names(page):
    return [schedule.name for schedule in page]


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.event == "late_schedule"]


def test_a_schedule_is_put_read_replaced_and_deleted(app, jobs):
    assert app.schedules.get("mine") is None
    with pytest.raises(InvalidOption, match="may have 200 bytes"):
        app.schedules.get("n" * 201)
    put = app.schedules.put("mine", app.digest.prepare(1, None), cron="0 9 * * *", zone="Europe/Paris")
    assert (put.next_at, put.queue, put.run_time) == (MONDAY.replace(hour=8), "emails", True)
    assert app.schedules.get("mine") == app.admin.schedule("mine") == put
    jobs.advance("1d")
    app.schedules.put("mine", app.digest.using(queue="other").prepare(2), every="10h")
    jobs.advance("11h")
    assert (app.schedules.delete("mine"), app.schedules.delete("mine")) == (True, False)
    jobs.advance("1d")
    jobs.drain()
    assert app.runs == [(1, "Mon 08:00"), (2, "Tue 10:00")]


def test_the_async_twins_do_the_same(app, jobs):
    async def use():
        put = await app.schedules.aput("mine", app.digest.prepare(1), every="1h", skip_overlap=True)
        assert put.skip_overlap
        assert await app.schedules.aget("mine") == put
        assert await app.schedules.adelete("mine")
        return await app.schedules.aget("mine")

    assert asyncio.run(use()) is None


def test_a_clash_is_refused_in_both_directions_and_a_prune_spares_what_was_put(app, jobs, tmp_path):
    with pytest.raises(ScheduleDeclared, match="'declared' is declared in the policies"):
        app.schedules.put("declared", app.digest.prepare(1), every="1h")
    put, file = app.schedules.put("mine", app.digest.prepare(1), every="1h"), tmp_path / "pipeline.toml"
    file.write_text('[[schedules]]\nname = "mine"\nevery = "1d"\njob = { type = "digest" }\n')
    with pytest.raises(InvalidOption, match="this would declare: 'mine'"):
        jobs.apply(file)
    file.write_text("")
    jobs.apply(file, prune=True)
    assert list(app.admin.schedules()) == [put]


def test_an_operator_pauses_runs_and_deletes_one_and_a_put_does_not_resume_it(app, jobs):
    app.schedules.put("mine", app.digest.prepare(1), every="1h")
    app.admin.pause_schedule("mine", reason="too loud")
    assert app.schedules.put("mine", app.digest.prepare(2), every="2h").pause_reason == "too loud"
    jobs.advance("1d")
    assert app.admin.run_schedule("mine").last_job_state == "ready"
    assert app.admin.resume_schedule("mine").next_at == MONDAY.replace(day=8, hour=2)
    app.admin.delete_schedule("mine")
    with pytest.raises(ScheduleNotFound):
        app.admin.delete_schedule("mine")
    jobs.drain()
    assert app.runs == [(2, "Tue 00:00")]


def test_listings_page_and_filter(app, jobs):
    users = [f"a-{number:03}" for number in range(105)]
    for name in users:
        app.schedules.put(name, app.digest.prepare(1), every="1h")
    app.schedules.put("b", app.prepare("report", queue="reports"), every="1h")
    app.admin.pause_schedule("a-007")
    assert names(app.admin.schedules()) == ["declared", *users[:100]]
    for limit in (1, 53, 107):
        pages = [app.admin.schedules(limit=limit)]
        while pages[-1].cursor:
            pages.append(app.admin.schedules(limit=limit, cursor=pages[-1].cursor))
        assert [name for page in pages for name in names(page)] == ["declared", *users, "b"]
        assert all(pages)
    assert names(app.admin.schedules(prefix="a-10")) == users[100:]
    assert names(app.admin.schedules(queue="reports")) == names(app.admin.schedules(type="report")) == ["b"]
    assert names(app.admin.schedules(paused=True)) == ["a-007"]
    assert names(app.admin.schedules(run_time=False)) == ["declared"]
    assert names(app.admin.schedules(run_time=True, limit=1)) == ["a-000"]
    with pytest.raises(InvalidOption, match="cursor"):
        app.admin.schedules(cursor="nonsense")


def test_a_declaration_warns_once_the_app_is_in_use(app, caplog):
    app.schedule("early", app.digest.prepare(1), every="1h")
    with Harness(app):
        app.schedule("late", app.digest.prepare(1), every="1h")
    [warning] = warnings(caplog)
    assert "call app.schedules.put('late', ...)" in warning


def test_a_declaration_warns_in_a_thread_or_a_coroutine_but_not_in_an_import(
    app, caplog, tmp_path, monkeypatch
):
    (tmp_path / "declaring_tasks.py").write_text(
        'from pipeline import App\napp = App()\napp.schedule("imported", app.prepare("a"), every="1h")\n'
    )
    monkeypatch.syspath_prepend(tmp_path)

    async def serve():
        importlib.import_module("declaring_tasks")  # as uvicorn does
        app.schedule("awaited", app.digest.prepare(1), every="1h")

    asyncio.run(serve())
    thread = threading.Thread(
        target=app.schedule, args=("threaded", app.prepare("a")), kwargs={"every": "1h"}
    )
    thread.start()
    thread.join()
    assert [warning.split("'")[1] for warning in warnings(caplog)] == ["awaited", "threaded"]


def test_a_declaration_warns_in_a_request_on_the_main_thread_and_a_second_one_points_to_put(app, caplog):
    def site(environ, start_response):
        app.schedule("saved", app.digest.prepare(1), every="1h")

    site({}, None)
    assert [warning.split("'")[1] for warning in warnings(caplog)] == ["saved"]
    with pytest.raises(InvalidOption, match=r"call app\.schedules\.put"):
        site({}, None)
