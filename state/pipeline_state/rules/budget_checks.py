"""What is wrong with a budget as a queue declares it, or as a job names it."""

from collections.abc import Sequence

from pipeline_state.records.options import BudgetUse
from pipeline_state.records.policies import BudgetEntry, QueuePolicy
from pipeline_state.records.rejections import Rejection, quoted

MAX_BUDGETS_OF_A_JOB = 16
MAX_BUDGETS_OF_A_QUEUE = 64
MAX_NAME_BYTES = 200


def budget_problem(budget: BudgetEntry) -> str | None:
    if (size := len(budget.name.encode())) > MAX_NAME_BYTES:
        return f"its name may have {MAX_NAME_BYTES} bytes, but has {size:,}"
    if budget.burst is not None and budget.period_ms is None:
        return "burst belongs to a rate: add period_ms, or leave burst out"
    if budget.named and budget.types is not None:
        return "named and types exclude each other: give one of them"
    if budget.types == []:
        return "types is empty, so it would cover nothing: list them, or set named = true"
    return None


def uses_problem(uses: Sequence[BudgetUse]) -> str | None:
    if len(uses) > MAX_BUDGETS_OF_A_JOB:
        return f"a job may name {MAX_BUDGETS_OF_A_JOB} budgets, but this one names {len(uses):,}"
    for index, use in enumerate(uses):
        if any(earlier.name == use.name for earlier in uses[:index]):
            return f"budget {quoted(use.name)} is named twice: name it once, with the whole cost"
        if use.cost < 1:
            return f"the cost to budget {quoted(use.name)} must be a positive integer, but is {use.cost}"
        if use.per == "":
            return f"per is empty for budget {quoted(use.name)}: give it a value, or leave it out"
    return None


def check_use(use: BudgetUse, policy: QueuePolicy) -> Rejection | None:
    budget = next((budget for budget in policy.budgets if budget.name == use.name), None)
    if budget is None:
        names = [budget.name for budget in policy.budgets]
        message = (
            f"queue {quoted(policy.name)} has no budget {quoted(use.name)} "
            f"(it has {', '.join(map(quoted, names)) or 'none'}): "
            "add it to the queue's budgets, and run `pipeline config apply`"
        )
        return Rejection("UnknownBudget", message, queue=policy.name, key=use.name[:16_384], allowed=names)
    if use.cost > budget.capacity:
        setting = "limit" if budget.burst is None else "burst"
        message = (
            f"a cost of {use.cost:,} can never be paid, since budget {quoted(use.name)} allows "
            f"{budget.capacity:,} at once: lower the cost, or raise the budget's {setting}"
        )
        return Rejection("CostTooHigh", message, key=use.name, limit=budget.capacity, actual=use.cost)
    return None
