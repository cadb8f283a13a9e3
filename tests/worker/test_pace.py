import pytest

from pipeline.worker.protocol.pace import MOST_JOBS, Pace
from tests.worker.offers import Core, job


def pace_after(count, seconds):
    pace = Pace()
    for _ in range(count):
        pace.note(seconds, 0, is_behind=False)
    return pace


@pytest.mark.parametrize(
    ("seconds", "slots", "prefetch"),
    [(5, 10, 0), (0.3, 1, 0), (0.05, 1, 5), (0.05, 10, 50), (0, 1, MOST_JOBS)],
)
def test_a_quarter_second_of_work_is_fetched_ahead(seconds, slots, prefetch):
    assert pace_after(2_000, seconds).prefetch(slots, 0) == prefetch


def test_a_few_instant_jobs_draw_only_a_few_more():
    assert [pace_after(count, 0).prefetch(10, 0) for count in (0, 1, 3)] == [0, 8, 24]


def test_one_slow_job_among_instant_ones_cuts_the_prefetch_at_once():
    pace = pace_after(1_000, 0)
    pace.note(10, 0, is_behind=False)
    assert pace.prefetch(1, 0) == 0


@pytest.mark.parametrize("now", [0, 0.5])
def test_a_few_runs_that_waited_for_the_core_do_not_cut_the_prefetch(now):
    pace = pace_after(2_000, 0)
    pace.prefetch(10, now)
    for _ in range(9):
        pace.note(0.04, now, is_behind=False)
    assert pace.prefetch(10, now) == MOST_JOBS


def test_jobs_that_become_a_little_slower_cut_the_prefetch_within_a_second():
    pace = pace_after(2_000, 0)
    for now in (0.5, 1.0):
        pace.prefetch(10, now)
        for _ in range(125):
            pace.note(0.04, now, is_behind=False)
    assert pace.prefetch(10, 1.0) == 62


def test_a_worker_that_stops_finishing_jobs_stops_fetching_ahead():
    pace = pace_after(100, 0)
    assert [pace.prefetch(1, now) for now in (0.1, 0.6, 1.1)] == [800, 800, 0]


def worker_after_a_thousand(offered_at_once):
    """Each run is instant, but the worker takes a quarter of a millisecond to start the next."""
    core, now = Core(slots=1), 0
    for first in range(1, 1_001, offered_at_once):
        runs = core.offer(now, *map(job, range(first, first + offered_at_once)))
        while runs:
            core.complete(*runs, now)
            now += 0.000_25
            runs = core.take(now)
    return core.reports(now)["a"]


def test_a_worker_fetches_no_more_than_half_of_what_it_could_start_in_a_second():
    assert worker_after_a_thousand(offered_at_once=1_000).prefetch == pytest.approx(2_000, abs=1)


def test_time_in_which_no_job_waited_does_not_count_against_a_worker():
    assert worker_after_a_thousand(offered_at_once=1).prefetch == 8_000


@pytest.mark.parametrize(("was_behind", "now"), [(False, 0.4), (True, 3_600)])
def test_idle_time_between_two_bursts_does_not_count_against_a_worker(was_behind, now):
    pace = Pace()
    pace.note(0, 0, is_behind=was_behind)
    pace.note(0, now, is_behind=True)
    assert pace.prefetch(1, now) == 16


def test_a_stall_stops_counting_within_a_second():
    pace = Pace()
    for now in (0, 0.4):
        pace.note(0, now, is_behind=True)
    assert pace.prefetch(1, 0.4) == 1
    for now in (0.5, 1.0):
        pace.prefetch(1, now)
        pace.note(0, now, is_behind=False)
    assert pace.prefetch(1, 1.0) == 16
