"""One seed: draw a fleet, jobs and faults; run them; heal, drain and check."""

import logging
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from msgspec import structs

from faults.checker import check
from faults.checker.evidence import Span, Violation
from faults.checker.survival import count_unreadable
from faults.disks import differences
from faults.flow_scripts import FlowMix, is_of_a_flow
from faults.leftovers import leftovers
from faults.simulation import bugs, client, open_worker, shard, storage, worker
from faults.simulation.cluster import PASSING_QUEUE, QUEUES, SHARDS, Cluster
from faults.simulation.fleet import Fleet
from faults.simulation.flow_client import FlowClient
from faults.simulation.flow_runs import running_flows
from faults.simulation.log import TOPICS, Log
from faults.simulation.operator import Operator
from faults.simulation.storage import FallibleDisk, SimulatedFolder, SimulatedStateLog
from faults.simulation.witness import Witness
from faults.simulation.world import START, World
from faults.workload import CONCURRENCY, CONTRACT_TYPE, OPEN_QUEUE, PLAIN_TYPE, Mix, Order, policies_for
from pipeline.processor.replica import Replica
from pipeline_state.commands.namespace import LocalNamespace
from pipeline_state.model.recorder import STEP_BYTES
from pipeline_state.records.options import BudgetUse, RetentionPolicy
from pipeline_state.records.policies import Contract, Limits, QueueEntry, TypeEntry
from pipeline_state.store.disk import Disk

_INNER_FAULTS = (
    *(fault for part in (shard, storage, bugs, worker, open_worker, client) for fault in part.FAULTS),
    "slow fetch",
    "freeze before fencing",
)
_SELDOM_POSSIBLE = (
    "enqueue",
    "restore",
    "fencing",
    "message",
    "state",
    "damaged",
    "question",
    "job",
    "expiry",
    "path",
)
_LEASE_FAULTS = ("worker stopped", "worker frozen", "partition away", "processor frozen", "rebalance")

SEEDS_WITH_FLOWS = range(1, 2**62, 4)
SEEDS_WITH_RUSHES = range(2, 2**62, 4)

_TROUBLE_MS = 6_000
_PATIENCE_MS = 60_000  # with no fact and no handler at work
_LONGEST_MS = 600_000
_RECOVERY_MS = 3_000  # besides a lease: for a new owner, a restore and a restart
# Events that are logged as errors, each with the one fault that may cause it.
_ALARMS: dict[object, str] = {"step_torn": "wrong end of state", "input_gap": "input topic made anew"}
_SPECIAL_QUEUES = [QueueEntry(name=OPEN_QUEUE, delivery="open", window=2), QueueEntry(name=PASSING_QUEUE)]
_CONTRACT = """{"type": "record", "name": "Script",
    "fields": [{"name": "duration_ms", "type": "long", "default": 0}]}"""


class Scenario:
    def __init__(
        self, seed: int, trace: Callable[[str], None] | None = None, only: tuple[str, ...] = ()
    ) -> None:
        """`only` names the sorts of fault to use, in place of those that the seed would draw."""
        self.world = world = World(seed, trace)
        random = world.random
        retention = RetentionPolicy(random.choice((0, 1_000)), random.choice((0, 2_000, 60_000)))
        has_flows, self._has_small_pieces = seed in SEEDS_WITH_FLOWS, seed in SEEDS_WITH_FLOWS[::2]
        queues = tuple(random.sample(QUEUES, random.choice((1, 2, 3, 3) if has_flows else (1, 1, 2, 3))))
        policies = policies_for(queues, has_schedule=random.random() < 0.3)
        policies = structs.replace(
            policies,
            version=1,
            limits=Limits(retention=retention, max_losses=3),
            queues=[*policies.queues, *_SPECIAL_QUEUES],
            types=[TypeEntry(CONTRACT_TYPE, contract=Contract(schema=_CONTRACT))],
        )
        step_bytes = random.choice((STEP_BYTES, 16_384, 4_096))
        self._cluster = Cluster(
            world, Log(world), Witness(world), LocalNamespace(policies), step_bytes, has_flows
        )
        # Few jobs, most of them long, keep leases and keys at stake whenever a fault comes.
        is_slow = random.random() < 0.3
        lease_ms = random.choice((1_000, 2_000) if is_slow else (1_000, 2_000, 3_000, 5_000))
        self._fleet = Fleet(self._cluster, queues, lease_ms)
        self._client = client.SimulatedClient(self._cluster)
        self.fault_names = (*_INNER_FAULTS, *self._fleet.faults)
        has_faults = random.random() < 0.85 or bool(only)
        mix = Mix(
            queues=queues,
            keys=random.choice((1, 2) if is_slow else (1, 2, 6)),
            keyed=random.choice((0.1, 0.4, 0.9)),
            long=0.5 if is_slow else 0.02,
            long_ms=4_000 if is_slow else random.choice((1_000, 2 * lease_ms)),
            killers=random.choice((0, 0, 0.02)) if has_faults else 0,
            budgeted=random.choice((0, 0, 0.3, 0.9)),
            customers=random.choice((1, 2)),
            batched=random.choice((0, 0, 0.4)),
            replacing=0.3 if seed % 4 == 3 else 0,
            contracted=random.choice((0, 0, 0, 0.2)),
        )
        self._plan_jobs(mix, (1, 2) if is_slow or has_flows else (1, 1, 4, 12))
        if seed in SEEDS_WITH_RUSHES:
            self._plan_rush(mix, is_keyed=seed % 8 == 2)
        self._flow_client = self._plan_flows(queues, is_slow=is_slow) if has_flows else None
        if random.random() < 0.25:
            self._plan_open_jobs(mix)
        operator = Operator(self._cluster, queues)
        for action in random.choices(operator.actions, k=random.choice((0, 0, 1, 4))):
            world.at(START + random.randrange(_TROUBLE_MS), action)
        if has_faults:
            plan_faults(world, self._fleet, only or self._draw_faults(is_slow=is_slow), _TROUBLE_MS)

    def run(self) -> list[Violation]:
        world, evidence = self.world, self.world.evidence
        with (
            noting_errors(world),
            bugs.injecting(world),
            running_flows(in_small_pieces=self._has_small_pieces),
        ):
            world.run_until(START + _TROUBLE_MS)
            # Such a job is held until a restart, and so is one that raises again as it is retried.
            if "bug in a fact" in evidence.buggy_jobs.values() or any(map(is_of_a_flow, evidence.buggy_jobs)):
                for processor in self._fleet.processors:
                    processor.kill()
            namespace = self._cluster.namespace
            if namespace.policies.schedules:
                evidence.scheduled = Span(START, world.now)
            namespace.policies = structs.replace(namespace.policies, version=2, schedules=[])
            self._drain()
            evidence.calm_from = world.troubled_until + self._fleet.lease_ms + _RECOVERY_MS
            self._look_for_leftovers()
            compare_disks(self._cluster, self._fleet)
        return check(evidence)

    def _plan_jobs(self, mix: Mix, burst_sizes: tuple[int, ...]) -> None:
        world, random = self.world, self.world.random
        for burst in range(random.randint(3, 10)):
            queue = random.choice(mix.queues)
            orders = [
                replace(mix.draw(random, f"job-{burst}-{number}"), queue=queue)
                for number in range(random.choice(burst_sizes))
            ]
            world.at(START + random.randrange(_TROUBLE_MS), partial(self._client.enqueue, orders))
        world.at(START + random.randrange(_TROUBLE_MS), self._client.send_rubbish)

    def _plan_rush(self, mix: Mix, *, is_keyed: bool) -> None:
        """Quick jobs of one key or budget, which workers fetch ahead, and urgent ones that overtake them."""
        world, random = self.world, self.world.random
        quick = replace(
            mix, queues=mix.queues[:1], long=0, batched=0, contracted=0, budgeted=0, troubled=0.08
        )
        at = START + random.randrange(_TROUBLE_MS - 1_000)
        whole = BudgetUse(CONCURRENCY.name, "customer-0", CONCURRENCY.limit)
        key, budget = ("hot", None) if is_keyed else (None, whole)
        for wave in range(3):
            orders = [quick.draw(random, f"rush-{wave}-{number}") for number in range(7)]
            line = [
                replace(order, type=PLAIN_TYPE, key=key, budget=budget, priority=None) for order in orders[:5]
            ]
            urgent = [[replace(order, priority=100)] for order in orders[5:]]
            for place, together in enumerate((line[:3], line[3:], *urgent)):
                world.at(at + 300 * wave + place, partial(self._client.enqueue, together))

    def _plan_flows(self, queues: tuple[str, ...], *, is_slow: bool) -> FlowClient:
        random, flow_client = self.world.random, FlowClient(self._cluster)
        mix = FlowMix(queues=queues, wait_ms=1_500 if is_slow else 600, acts_ms=3_000, most_members=4)
        for number in range(random.randint(2, 5)):
            flow_client.plan(mix.draw(random, number), START + random.randrange(_TROUBLE_MS // 2))
        return flow_client

    def _plan_open_jobs(self, mix: Mix) -> None:
        world, random = self.world, self.world.random
        open_worker.OpenWorker(self._cluster)
        for number in range(random.randint(1, 6)):
            drawn = replace(mix, long=0, killers=0, batched=0, contracted=0, replacing=0).draw(
                random, f"open-{number}"
            )
            order = Order(
                drawn.id, OPEN_QUEUE, PLAIN_TYPE, drawn.script, drawn.priority, delay_ms=drawn.delay_ms
            )
            world.at(START + random.randrange(_TROUBLE_MS), partial(self._client.enqueue, [order]))

    def _draw_faults(self, *, is_slow: bool) -> tuple[str, ...]:
        """Each seed has only some sorts of fault, or the commonest would hide the others."""
        random = self.world.random
        favourites = ("worker cut off past its lease", random.choice(_LEASE_FAULTS)) if is_slow else ()
        outer = random.sample(list(self._fleet.faults), random.randint(1, 2 if is_slow else 5))
        return *favourites, *outer, *random.sample(_INNER_FAULTS, random.randint(0, 6))

    def _drain(self) -> None:
        world, facts = self.world, self.world.evidence.facts
        while world.now < START + _LONGEST_MS:
            if world.now >= world.troubled_until and self._is_drained():
                return
            if world.now > max(world.troubled_until, facts[-1].at if facts else START) + _PATIENCE_MS:
                return
            world.run_until(world.now + 250)

    def _is_drained(self) -> bool:
        """Whether the checker would miss nothing. What never comes is its to report."""
        evidence = self.world.evidence
        if self._cluster.witness.unfinished or self._client.unacknowledged:
            return False
        if self._flow_client is not None and self._flow_client.unfinished:
            return False
        seen = {fact.related_id or fact.job_id for fact in evidence.facts}
        names = [fact.fact for fact in evidence.facts]
        return (
            seen.issuperset((*evidence.sent, *evidence.flows))
            and count_unreadable(evidence) >= evidence.bad_records
            and names.count("schedule_set") <= names.count("schedule_deleted")
            and names.count("dead") <= len(evidence.dead_letters)
        )

    def _look_for_leftovers(self) -> None:
        """Once the workers' leases are over, the shards must remember nothing that is gone."""
        world, fleet = self.world, self._fleet
        fleet.end_workers()
        # Two pulses, since a lease runs afresh from the first one after a silence.
        for wait_ms in (fleet.lease_ms + 1_000, fleet.lease_ms + 1_000):
            world.run_until(world.now + wait_ms)
            for simulated in fleet.serving_shards():
                simulated.pulse(lambda _: None)
        world.run_until(world.now + 300)
        for simulated in fleet.serving_shards():
            simulated.machine.insist_on_commit()
            simulated.machine.advance()
            if (stepper := simulated.machine.stepper) is not None:
                world.evidence.leftovers += leftovers(stepper.engine)


def plan_faults(world: World, fleet: Fleet, faults: tuple[str, ...], trouble_ms: int) -> None:
    """Lets these faults strike from now on, for `trouble_ms`."""
    random = world.random
    world.heals_at = world.now + trouble_ms
    outer = [fault for fault in faults if fault in fleet.faults]
    for fault in (fault for fault in faults if fault not in outer):
        is_seldom = fault.endswith(_SELDOM_POSSIBLE)
        world.fault_rates[fault] = 0.4 if is_seldom else random.choice((0.01, 0.03, 0.2))

    def strike(fault: str) -> None:
        world.note(fault)
        fleet.faults[fault]()

    for fault in random.choices(outer, k=random.randint(1, 8)) if outer else ():
        world.at(world.now + random.randrange(trouble_ms), partial(strike, fault))


def compare_disks(cluster: Cluster, fleet: Fleet) -> None:
    log = cluster.log
    for number in range(SHARDS):
        log.end_transaction(number, commit=False)
        rebuilt = restored_disk(cluster, number, {})
        for processor in fleet.processors:
            if number in processor.disks:
                kept = restored_disk(cluster, number, {number: processor.disks[number].snapshot()})
                cluster.world.evidence.disk_differences += differences(processor.name, kept, rebuilt)


def restored_disk(cluster: Cluster, number: int, disks: dict[int, FallibleDisk]) -> Disk:
    world, state = cluster.world, cluster.log.partitions[TOPICS.state, number]
    state_log = SimulatedStateLog(world, state, lambda _: None)
    replica = Replica(number, state_log, SimulatedFolder(world, disks, number, lambda _: None), world.now)
    list(replica.catch_up())
    return replica.disk


class _Errors(logging.Handler):
    def __init__(self, world: World) -> None:
        super().__init__(logging.ERROR)
        self._world = world

    def emit(self, record: logging.LogRecord) -> None:
        event, cause = getattr(record, "event", None), record.exc_info and record.exc_info[1]
        if cause:
            is_explained = isinstance(cause.__cause__, bugs.InjectedBug)
        else:
            is_explained = event not in _ALARMS or _ALARMS[event] in self._world.faults
        if not is_explained:
            self._world.evidence.crashes.append(self.format(record))


@contextmanager
def noting_errors(world: World) -> Iterator[None]:
    """Collects the errors that no fault accounts for, whether they are raised or only logged."""
    logger, handler = logging.getLogger("pipeline"), _Errors(world)
    logger.addHandler(handler)
    try:
        yield
    except Exception:
        world.evidence.crashes.append(traceback.format_exc())
    finally:
        logger.removeHandler(handler)
