"""While leaders change, Kafka may name a wrong end for `state`. A shard must not build on such a restore."""

from pipeline.audit import History
from pipeline.processor import restoring
from tests.support.running import running_processor


def test_a_shard_whose_restore_stopped_short_commits_nothing_and_restores_again(settings, app, monkeypatch):
    with running_processor(settings):
        handle = app.enqueue("waiting")
        handle.accepted(60)

    misled, true_offsets = set(), restoring.offsets_of

    def offsets_of(admin, partitions):
        [partition] = partitions
        if partition in misled:
            return true_offsets(admin, partitions)
        misled.add(partition)
        return {partition: 0}

    monkeypatch.setattr(restoring, "offsets_of", offsets_of)
    with running_processor(settings):
        assert handle.status(60).state == "ready"

    assert len(misled) == settings.shards
    with History.open(settings) as history:
        assert [entry.fact.fact for entry in history.facts() if entry.fact.job_id] == ["enqueued"]
