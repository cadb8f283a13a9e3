"""The processes of one trial. Each trial has fresh ones, and ends them all."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import psutil

from bench.tally import Tally

ROOT = Path(__file__).parent.parent
WARM_UP_JOBS = 300
PATIENCE_SECONDS = 600


class Rig:
    """A subclass starts a queue's servers and workers."""

    name: str
    app_module: str
    programs: Path  # the folder of its Python and its commands

    def __init__(self, most_jobs: int) -> None:
        self._cleanup = ExitStack()
        self.folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        self.tally = Tally.create(self.folder / "tally", most_jobs + 2 * WARM_UP_JOBS)
        self.environment = {
            **{name: os.environ[name] for name in ("PATH", "PYTHONMALLOC") if name in os.environ},
            "PYTHONPATH": str(ROOT),
            "BENCH_TALLY": str(self.folder / "tally"),
        }
        self.roles: defaultdict[str, list[psutil.Process]] = defaultdict(list)
        self._numbered = 0

    def __enter__(self) -> Self:
        try:
            self.start_servers()
            self._loader = self.start_loader()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_exception: object) -> None:
        self._cleanup.close()

    def start_servers(self) -> None: ...

    def start_workers(self, *flags: str, for_latency: bool = False) -> None: ...

    def start(self, role: str, command: Sequence[object], pipes: bool = False) -> subprocess.Popen[str]:
        with (self.folder / f"{role}.log").open("a") as log:
            process = subprocess.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.PIPE if pipes else subprocess.DEVNULL,
                stdout=subprocess.PIPE if pipes else log,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        self._cleanup.callback(kill, process)
        self.roles[role].append(psutil.Process(process.pid))
        return process

    def start_loader(self) -> subprocess.Popen[str]:
        return self.start(
            "client", [self.programs / "python", "-m", "bench.load", self.app_module], pipes=True
        )

    def log(self, role: str) -> str:
        return (self.folder / f"{role}.log").read_text()

    def numbers(self, count: int) -> range:
        self._numbered += count
        return range(self._numbered - count, self._numbered)

    def order(self, loader: subprocess.Popen[str] | None = None, **order: object) -> Callable[[], float]:
        """Returns a function that waits for the order, and gives the seconds that it took."""
        loader = loader or self._loader
        print(json.dumps(order), file=loader.stdin, flush=True)

        def wait() -> float:
            assert loader.stdout is not None
            if not (answer := loader.stdout.readline()):
                raise RuntimeError(f"{self.name}'s client died:\n{self.log('client')[-3000:]}")
            return float(answer)

        return wait

    def enqueue(self, count: int, shape: str = "plain", **how: object) -> range:
        numbers = self.numbers(count)
        self.enqueue_seconds = self.order(numbers=[numbers.start, numbers.stop], shape=shape, **how)()
        return numbers

    def warm_up(self, shape: str = "plain") -> None:
        self.await_runs(self.enqueue(WARM_UP_JOBS, shape))
        self.await_rest()

    def await_rest(self) -> None:
        def is_resting() -> bool:
            before = sum(self.cpu_seconds().values())
            time.sleep(0.5)
            return sum(self.cpu_seconds().values()) - before < 0.15

        self.wait(is_resting, "its processes to come to rest")

    def await_runs(self, numbers: range) -> None:
        """Raises unless each job ran exactly once."""
        runs = self.tally.runs[numbers.start : numbers.stop]
        self.wait(lambda: runs[-1] > 0 and all(runs), "its jobs to run")
        time.sleep(0.3)  # for the last outcomes, and for any second run
        if (total := sum(runs)) != len(numbers):
            raise RuntimeError(f"{self.name} made {total} runs of {len(numbers)} jobs.")

    def wait(self, is_done: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not is_done():
            if time.monotonic() > deadline:
                logs = "\n".join(path.read_text()[-2000:] for path in self.folder.glob("*.log"))
                raise RuntimeError(f"Gave up on {self.name}, waiting for {what}:\n{logs}")
            time.sleep(0.05)

    def cpu_seconds(self) -> dict[str, float]:
        """By role, with each process's children."""
        used = dict.fromkeys(self.roles, 0.0)
        for role, processes in self.roles.items():
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    used[role] += sum(
                        sum(each.cpu_times()[:2]) for each in [process, *process.children(True)]
                    )
        return used

    def megabytes(self) -> dict[str, float]:
        """Resident memory by role, of the processes that still run."""
        return {
            role: sum(process.memory_info().rss for process in processes if process.is_running()) / 1e6
            for role, processes in self.roles.items()
        }


def kill(process: subprocess.Popen[str]) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
