"""What a large throttled backlog costs: memory, processor time, and the speed of the other jobs."""

import statistics

from bench.ours import Ours
from bench.scale import idle_share
from bench.trials import RATE, Figures, run_through

ROUNDS = 3
POLICIES = """
[[queues]]
name = "default"
budgets = [{ name = "customers", limit = 1, period = "1d", named = true }]
"""


class Throttled(Ours):
    app_module = "bench.apps.throttled"


def throttled(waiting: int = 500_000, customers: int = 10_000, jobs: int = 50_000) -> Figures:
    """Plain jobs, before and after others pile up in their queue behind a rate for each customer."""
    with Throttled(waiting + 2 * ROUNDS * jobs) as rig:
        (rig.folder / "pipeline.toml").write_text(POLICIES)
        rig.command("config", "apply")
        rig.start_workers()
        rig.warm_up()
        before, megabytes_before = _median_rate(rig, jobs), rig.processor_megabytes()
        numbers = rig.enqueue(waiting, str(customers))
        rig.settle()
        rig.await_runs(numbers[:customers])
        figures = {
            "processor MB before": megabytes_before,
            "processor MB waiting": rig.processor_megabytes(),
            "% of a core waiting": idle_share(rig, 10),
            "jobs/s before": before,
            "jobs/s beside them": (beside := _median_rate(rig, jobs)),
            "% slower": 100 * (1 - beside / before),
        }
        if early := sum(rig.tally.runs[numbers.start + customers : numbers.stop]):
            raise RuntimeError(f"{early} jobs ran though their customer's budget was spent.")
        return figures


def _median_rate(rig: Ours, jobs: int) -> float:
    return statistics.median(run_through(rig, jobs)[RATE] for _ in range(ROUNDS))
