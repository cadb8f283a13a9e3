"""Each check of flows must be able to fail: a sound flow's evidence is tampered with in one way at a time."""

import pytest
from msgspec.structs import replace

from faults.checker.evidence import Evidence, HandlerRun, SentSignal, Shift, StepRun
from faults.checker.flows import check_flows
from faults.checker.stories import stories_of
from pipeline_state.records.facts import Fact
from pipeline_state.records.flows import Ending, Entry
from pipeline_state.records.jobs import JobError

FLOW, CHILD = "flow-1", "flow-1/c.0@1"


def change(name, state, at, job_id=FLOW, **fields):
    return Fact(name, at, job_id, "q", "flow" if job_id == FLOW else "plain", 1, state, **fields)


def entry(name, sort, state, at, **fields):
    return Fact("entry_changed", at, FLOW, "q", entry=Entry(name, sort, state, 0, **fields))


def signalled(payload, at):
    return Fact("signalled", at, FLOW, "q", detail="go", payload=payload)


def settled(at, result=b"5", completed=1):
    endings = (Ending(0, "completed", CHILD, result),)
    return entry("c", "child", "completed", at, members=1, completed=completed, endings=endings)


def run(token, began, step):
    return HandlerRun(FLOW, token, "w", 0, 0, False, began, began + 1, steps=[step])


SOUND = {
    "admission": change("enqueued", "ready", 0),
    "step": entry("s", "step", "completed", 10, result=b"1"),
    "launch": entry("c", "child", "open", 11, members=1),
    "suspension": change("suspended", "scheduled", 12, waiting_for=("c",)),
    "start": change("enqueued", "ready", 13, CHILD),
    "signal": signalled(b"7", 14),
    "end": change("completed", "completed", 20, CHILD, result=b"5"),
    "settling": settled(21),
    "wake": change("due", "ready", 21),
    "receipt": entry("r", "signal", "completed", 30, event="go", result=b"7"),
    "completion": change("completed", "completed", 40, result=b'{"s": 1, "c": [5], "r": 7}'),
}
AFTER_THE_END = dict.fromkeys(("settling", "wake", "receipt", "completion"))
REFUSAL = JobError("InvalidRequest", f"Job {CHILD} was rejected: it cannot be retried")
HALF_UNDONE = {
    "rollback": change("rollback_due", "ready", 35),
    "death": change("dead", "dead", 36, error=JobError("JobFailed")),
    "retry": change("retried", "ready", 37),
}
NO_VALUES = replace(SOUND["completion"], result=None)


def found(runs=(), **changes):
    facts = sorted(filter(None, (SOUND | changes).values()), key=lambda fact: fact.at)
    evidence = Evidence(flows=[FLOW], signals=[SentSignal(FLOW, 7, 14, is_accepted=True)], facts=facts)
    evidence.runs += [run(1, 5, StepRun("s", 5, has_returned=True)), *runs]
    evidence.shifts["w"] = Shift(("q",), 1, 3_000, 0)
    return {(each.promise, each.check) for each in check_flows(evidence, stories_of(evidence))}


def test_a_sound_flow_passes():
    assert found() == set()


@pytest.mark.parametrize(
    ("changes", "violation"),
    [
        ({"twin": replace(SOUND["start"], fact="duplicate", sequence=None)}, (10, "launched again")),
        ({"runs": [run(2, 25, StepRun("s", 25))]}, (11, "step ran again")),
        ({"runs": [run(2, 8, StepRun("s", 8))]}, (11, "step forgotten")),
        ({"again": replace(SOUND["step"], at=25)}, (11, "step written again")),
        ({"completion": replace(SOUND["completion"], result=b'{"c": [6]}')}, (11, "wrong value")),
        ({"wake": change("due", "ready", 22)}, (12, "missed wake")),
        (AFTER_THE_END, (12, "endless wait")),
        ({"signal": None, "receipt": None, "completion": NO_VALUES}, (13, "signal lost")),
        ({"again": signalled(b"7", 15)}, (13, "signal repeated")),
        ({"again": entry("r2", "signal", "completed", 31, event="go", result=b"7")}, (13, "wrong signal")),
        ({"timeout": entry("r2", "signal", "timed_out", 25, event="go", until=25)}, (13, "signal missed")),
        ({"settling": settled(21, b"6"), "completion": NO_VALUES}, (14, "wrong ending")),
        ({"settling": settled(21, completed=2)}, (14, "wrong count")),
        (AFTER_THE_END | {"cancel": change("cancelled", "cancelled", 19)}, (14, "outlived its flow")),
        ({"rollback": change("rollback_due", "ready", 19)}, (14, "early rollback")),
        ({"sleep": entry("z", "sleep", "completed", 35, until=36)}, (6, "early wake")),
        ({"failure": change("failed", "retrying", 35, error=JobError("KeyError"))}, (8, "crash")),
        ({"failure": change("failed", "retrying", 35, error=REFUSAL)}, (8, "crash")),
        (HALF_UNDONE, (11, "retried half undone")),
        ({"completion": None}, (1, "stuck")),
    ],
)
def test_a_broken_promise_is_found(changes, violation):
    assert found(**changes) == {violation}


def test_a_flow_that_never_became_a_job_is_found():
    assert (1, "lost") in found(**dict.fromkeys(SOUND))
