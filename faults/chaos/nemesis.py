"""Does the faults. Several overlap, but only one broker is down at a time: that is what Kafka survives."""

import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from random import Random
from signal import SIGCONT, SIGKILL, SIGSTOP
from typing import NamedTuple, get_args

from faults.chaos.app import now_ms
from faults.chaos.brokers import are_in_sync
from faults.chaos.outages import Outages
from faults.chaos.proxy import EVERYONE, Cut
from faults.chaos.rig import CLIENT, Rig
from faults.chaos.services import Service
from pipeline.kafka.clients import new_admin

_STOP_PATIENCE_SECONDS = 30


class Fault(NamedTuple):
    name: str
    victim: str
    lock: threading.Lock
    do: Callable[[float], None]  # takes that many seconds, and heals


class Nemesis:
    def __init__(self, rig: Rig, random: Random, longest_seconds: float, say: Callable[[str], None]) -> None:
        self._rig, self._random, self._longest_seconds, self._say = rig, random, longest_seconds, say
        self._admin = new_admin(rig.app.settings)
        self._outages = Outages(rig.brokers.nodes)
        self._threads = ThreadPoolExecutor(16)
        self._struck: list[Future[None]] = []
        self.counts: Counter[str] = Counter()
        self._faults = self._list_faults()

    def strike(self) -> bool:
        """Starts the sort of fault that has been done least, on a victim that is free, if there is one."""
        self._random.shuffle(self._faults)
        for fault in sorted(self._faults, key=lambda fault: self.counts[fault.name]):
            if fault.lock.locked() or (fault.name == "broker wiped" and not are_in_sync(self._admin)):
                continue
            if fault.lock.acquire(blocking=False):
                seconds = self._random.uniform(0.5, self._longest_seconds)
                self.counts[fault.name] += 1
                self._say(
                    f"{now_ms()} fault {self.counts.total()}: {fault.name}, {fault.victim}, {seconds:.1f} s"
                )
                self._struck.append(self._threads.submit(fault.do, seconds))
                self._struck[-1].add_done_callback(partial(_release, fault.lock))
                return True
        return False

    def heal(self) -> None:
        self._threads.shutdown()
        for fault in self._struck:
            fault.result()

    def _list_faults(self) -> list[Fault]:
        rig, faults, broker_lock = self._rig, [], threading.Lock()
        for role, services in (("processor", rig.processors), ("worker", rig.workers)):
            ways = {"killed": self._kill, "frozen": self._freeze, "restarted": self._restart}
            if role == "processor":
                ways["wiped"] = self._wipe
            for service in services:
                for way, do in ways.items():
                    faults.append(Fault(f"{role} {way}", service.name, service.in_use, partial(do, service)))
                faults += self._cuts(role, service.name, service.in_use, get_args(Cut))
        for name in rig.brokers.nodes:
            for way, done in (
                ("killed", self._kill_broker),
                ("frozen", self._freeze_broker),
                ("restarted", self._restart_broker),
                ("wiped", self._wipe_broker),
            ):
                harm = partial(self._harm_broker, done, name)
                faults.append(Fault(f"broker {way}", name, broker_lock, harm))
            faults += self._cuts("broker", name, broker_lock, ("silent",))
        faults += self._cuts("client", CLIENT, threading.Lock(), ("deaf",))
        return faults + self._cuts("everyone", EVERYONE, threading.Lock(), ("reset",))

    def _cuts(self, role: str, name: str, lock: threading.Lock, cuts: tuple[Cut, ...]) -> list[Fault]:
        return [Fault(f"{role} cut ({cut})", name, lock, partial(self._cut, name, cut)) for cut in cuts]

    def _cut(self, name: str, cut: Cut, seconds: float) -> None:
        with self._outages.during(name), self._rig.proxy.cutting(name, cut):
            time.sleep(seconds)

    def _kill(self, service: Service, seconds: float) -> None:
        service.end(SIGKILL)
        time.sleep(seconds)

    def _freeze(self, service: Service, seconds: float) -> None:
        with service.frozen():
            time.sleep(seconds)

    def _restart(self, service: Service, _seconds: float) -> None:
        is_excused = partial(self._outages.explain_hang, service.name, now_ms())
        if not service.stop(_STOP_PATIENCE_SECONDS, is_excused):
            self._say(f"{now_ms()} {service.name} is killed, {_STOP_PATIENCE_SECONDS} s after SIGTERM")

    def _wipe(self, service: Service, _seconds: float) -> None:
        service.end(SIGKILL)
        shutil.rmtree(service.state_dir, ignore_errors=True)  # it may have died before it made one

    def _harm_broker(self, do: Callable[[str, float], None], name: str, seconds: float) -> None:
        with self._outages.during(name):
            do(name, seconds)

    def _kill_broker(self, name: str, seconds: float) -> None:
        self._rig.brokers.kill(name)
        time.sleep(seconds)
        self._rig.brokers.nodes[name].start()

    def _freeze_broker(self, name: str, seconds: float) -> None:
        self._rig.brokers.signal(name, SIGSTOP)
        time.sleep(seconds)
        self._rig.brokers.signal(name, SIGCONT)

    def _restart_broker(self, name: str, _seconds: float) -> None:
        self._rig.brokers.nodes[name].stop()
        self._rig.brokers.nodes[name].start()

    def _wipe_broker(self, name: str, seconds: float) -> None:
        self._rig.brokers.kill(name)
        self._rig.brokers.wipe(name)
        self._kill_broker(name, seconds)


def _release(lock: threading.Lock, _done: Future[None]) -> None:
    lock.release()
