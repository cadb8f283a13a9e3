"""A process that ignores SIGTERM counts as a crash, unless Kafka was out of its reach."""

import pytest

from faults.chaos import outages
from faults.chaos.gathering import _crashes
from faults.chaos.outages import REACH_MS, Outages
from faults.chaos.proxy import EVERYONE
from faults.chaos.services import Life, Service
from pipeline.embedded.process import SupervisedProcess
from tests.support import wait_until


@pytest.mark.parametrize(("is_excused", "crashes"), [(False, 1), (True, 0)])
def test_a_hung_process_is_killed_and_counts_unless_it_is_excused(tmp_path, is_excused, crashes):
    service, log_file = Service("deaf", tmp_path, (), {}), tmp_path / "log"
    command = ["sh", "-c", "trap '' TERM; echo ready; exec sleep 100"]
    process = SupervisedProcess(command, log_file=log_file, lock_file=tmp_path / "lock")
    service.lives.append(life := Life(process, log_file, tmp_path / "runs", 0))
    try:
        wait_until(lambda: "ready" in log_file.read_text(), "it ignores SIGTERM")
        assert not service.stop(0.05, lambda: is_excused)
        assert not service.is_running
    finally:
        process.stop()
    assert len(list(_crashes(life))) == crashes


@pytest.mark.parametrize(
    ("victim", "signalled_at", "is_explained"),
    [
        ("broker", 0, True),
        (EVERYONE, 0, True),
        ("worker", 0, True),
        ("another worker", 0, False),
        ("broker", 1_000 + REACH_MS, True),
        ("broker", 1_001 + REACH_MS, False),
        ("broker", -REACH_MS, True),
        ("broker", -REACH_MS - 1, False),
    ],
)
def test_only_an_outage_that_it_felt_explains_a_hang(monkeypatch, victim, signalled_at, is_explained):
    monkeypatch.setattr(outages, "now_ms", iter((0, 1_000)).__next__)
    known = Outages(["broker"])
    with known.during(victim):
        assert known.explain_hang(victim, 10 * REACH_MS)
    assert known.explain_hang("worker", signalled_at) == is_explained
