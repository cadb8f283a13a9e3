"""Simulated time, chance and processes. One seed decides everything that happens."""

from collections import Counter
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from random import Random

from faults.checker.evidence import FOR_EVER, Evidence

START = 1_800_000_000_000

Action = Callable[[], object]


class World:
    def __init__(self, seed: int, trace: Callable[[str], None] | None = None) -> None:
        self.random = Random(seed)
        self.now = START
        self.evidence = Evidence()
        self.faults: Counter[str] = Counter()
        self.fault_rates: dict[str, float] = {}
        self.heals_at = START
        self.troubled_until = 0
        self.outage_until = 0  # of the whole broker
        self.trace = trace
        self._events: list[tuple[int, int, Action]] = []
        self._order = count()

    def at(self, when: int, action: Action) -> None:
        heappush(self._events, (when, next(self._order), action))

    def run_until(self, until: int) -> None:
        """An action may call this too, which is how a process freezes in the middle of a step."""
        while self._events and self._events[0][0] <= until:
            when, _, action = heappop(self._events)
            self.now = max(self.now, when)
            action()
        self.now = max(self.now, until)

    def strikes(self, fault: str) -> bool:
        """Whether a fault that can happen here does."""
        rate = self.fault_rates.get(fault)
        if rate is None or self.now >= self.heals_at or self.random.random() >= rate:
            return False
        self.note(fault)
        return True

    def note(self, fault: str, victim: str = "") -> None:
        self.faults[fault] += 1
        self.lasting(0)
        self.say(f"FAULT {fault} {victim}")

    def lasting(self, duration_ms: int) -> int:
        """When a fault of this length ends."""
        self.troubled_until = max(self.troubled_until, self.now + duration_ms)
        return self.now + duration_ms

    def trouble_ms(self) -> int:
        """A length on either side of every lease and timeout."""
        duration_ms = self.random.randint(1, self.random.choice((300, 1_500, 3_000, 6_000)))
        self.lasting(duration_ms)
        return duration_ms

    def latency_ms(self) -> int:
        chance = self.random.random()
        return 1 + int(chance * 4) if chance < 0.95 else int((chance - 0.9) * 500)

    def say(self, text: str) -> None:
        if self.trace is not None:
            self.trace(f"{self.now} {text}")


class Process:
    """Its actions wait while it is frozen, and are dropped once it is dead."""

    def __init__(self, world: World, name: str) -> None:
        self.world, self.name = world, name
        self.is_alive = True
        self.frozen_until = self.cut_until = 0
        self._booted_at = world.now - world.random.randrange(10**6)

    @property
    def connected_at(self) -> int:
        """When it can next reach the broker, which may be now."""
        return max(self.world.now, self.cut_until, self.world.outage_until)

    def monotonic_ms(self) -> int:
        return self.world.now - self._booted_at

    def after(self, delay_ms: int, action: Action) -> None:
        def act() -> None:
            if self.is_alive and self.frozen_until > self.world.now:
                # Threads wake from a freeze in any order.
                self.world.at(self.frozen_until + self.world.random.randrange(3), act)
            elif self.is_alive:
                action()

        self.world.at(self.world.now + delay_ms, act)

    def freeze(self, duration_ms: int) -> None:
        self.frozen_until = max(self.frozen_until, self.world.now + duration_ms)

    def kill(self) -> None:
        self.is_alive = False


class Alarm:
    """A thread that sleeps until the earliest time that it was asked to wake."""

    def __init__(self, process: Process, action: Action) -> None:
        self._process, self._action = process, action
        self._due_at = FOR_EVER

    def ring_in(self, delay_ms: int) -> None:
        due_at = self._process.world.now + delay_ms
        if due_at < self._due_at:
            self._due_at = due_at
            self._process.after(delay_ms, lambda: self._ring(due_at))

    def _ring(self, due_at: int) -> None:
        if due_at == self._due_at:
            self._due_at = FOR_EVER
            self._action()
