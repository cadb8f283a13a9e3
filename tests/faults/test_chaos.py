import psutil
import pytest

from faults.chaos.trial import Plan, Trial
from faults.checker import report


@pytest.mark.timeout(600)  # ten processes and three JVMs start slowly on a loaded machine
def test_the_promises_hold_on_a_cluster_under_faults_and_nothing_is_left_running(tmp_path):
    plan = Plan(jobs=1_500, faults=16, seconds=20, longest_fault_seconds=6, seed=1)
    before = set(psutil.Process().children(recursive=True))

    result = Trial(plan, tmp_path).run()

    assert not result.violations, report(result.violations)
    assert result.faults.total() == plan.faults
    assert sum(fact.fact == "completed" for fact in result.evidence.facts) > plan.jobs / 2
    assert set(psutil.Process().children(recursive=True)) <= before
