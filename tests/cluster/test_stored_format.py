"""What users stored opens whole in every later release."""

import json

import pytest

from pipeline import EnqueueFailed, SetupError
from pipeline.kafka.config_records import FORMAT_VERSION
from pipeline.kafka.setup import create_namespace
from tests.cluster import recorded
from tests.cluster.support import differences, results
from tests.support.running import running_processor, running_worker
from tests.support.topics import lose_topics, topic_names, write_values

STATES = {
    "completed": "completed",
    "throttled": "ready",
    "dead": "dead",
    "behind-dead": "ready",
    "retrying": "retrying",
    "cancelled": "cancelled",
    "scheduled": "scheduled",
    "unread": "ready",
}


class TestRecordings:
    @pytest.fixture
    def settings(self, settings, kafka):
        yield settings.model_copy(update={"namespace": recorded.NAMESPACE, "shards": recorded.SHARDS})
        lose_topics(kafka, [name for name in topic_names(kafka) if name.startswith(f"{recorded.NAMESPACE}.")])

    @pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
    def test_a_recorded_namespace_opens_and_all_its_jobs_can_finish(self, settings, app, tmp_path, version):
        @app.job("work")
        def work(name: str, items: list[int] | None = None, filler: str = "") -> list:
            return [name, items, len(filler)]

        recorded.load(settings, recorded.FOLDER / f"format-{version}.jsonl")
        handles = {name: app.handle("default", name) for name in (*STATES, "running")}
        with running_processor(settings):
            assert {name: handles[name].status(60).state for name in STATES} == STATES
            assert handles["completed"].status().custom == {"n": 2**53 + 1}
            assert handles["retrying"].status().errors[0].message == "retrying"
            assert work.using(idempotency_key="once").enqueue("again").accepted().id == "completed"
            assert work.using(unique_key="only").enqueue("again").accepted().id == "scheduled"
            assert [schedule.name for schedule in app.admin.schedules()] == ["leap-day"]
            assert app.enqueue("routed", delay="1d").queue == "billing.eu"
            assert [budget.name for budget in app.admin.budgets()] == ["rare"]

            (tmp_path / "lifted.toml").write_text(recorded.POLICIES.replace(recorded.RARE, "limit = 10"))
            app.admin.apply(tmp_path / "lifted.toml")
            app.admin.retry(state="dead")
            app.admin.retry(state="cancelled")
            for name in ("retrying", "scheduled"):
                app.admin.run_now(id=name, queue="default")
            with running_worker(app, queues=["default", "billing.eu"]):
                assert results([handles.pop("completed")]) == ["completed"]
                assert results(handles.values()) == [[name, None, 0] for name in handles]
                elsewhere = [app.handle("billing.eu", name) for name in ("large", "batch-1")]
                assert results(elsewhere) == [["large", None, 2000], ["batch", [1, 2], 0]]
            assert handles["running"].status().losses == 1
        assert differences(settings) == []


def test_a_newer_format_is_refused_by_processors_and_clients(kafka, settings, app):
    create_namespace(settings)
    newer = json.dumps({"format_version": FORMAT_VERSION + 1, "layout": "unknown"})
    write_values(kafka, f"{settings.namespace}.config", [newer], key="namespace")

    cure = f"stored in format {FORMAT_VERSION + 1}.* Upgrade kafka-job-pipeline"
    with pytest.raises(SetupError, match=cure), running_processor(settings):
        pass
    with pytest.raises(EnqueueFailed, match=cure):
        app.enqueue("work")
