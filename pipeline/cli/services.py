"""`pipeline processor` and `pipeline worker`."""

import gc
import threading
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Group, Parameter, validators
from pydantic import ByteSize, TypeAdapter

from pipeline.base.durations import to_milliseconds
from pipeline.base.errors import invalid_option
from pipeline.base.memory import use_one_heap
from pipeline.cli.flags import ENVIRONMENT, TEXT_LOGS, Logs, Port, Switch, Target, UsageError, names, usage
from pipeline.cli.project import app_path
from pipeline.cli.signals import exit_at_once, leave_init_behind, limit_exit, stop_on_signal
from pipeline.loading import load_app
from pipeline_state.records.priorities import BUCKETS

if TYPE_CHECKING:
    from pipeline.processor.processor import Processor

Pool = Literal["threads", "processes"]
Processes = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=64))]


@Parameter(name="*", group=Group("Monitoring", sort_key=6))
@dataclass(frozen=True, kw_only=True)
class Monitoring:
    http_port: Port | None = None
    """Serve /healthz, /readyz and /metrics on this port."""

    http_host: str = "127.0.0.1"
    """The address to serve them on. A container needs 0.0.0.0."""


UNMONITORED = Monitoring()


def processor(
    *,
    processes: Processes = 1,
    state_dir: Path | None = None,
    http: Monitoring = UNMONITORED,
    target: Target = ENVIRONMENT,
    logs: Logs = TEXT_LOGS,
) -> int:
    """Run shards, and create the namespace if it is missing. Start more for failover and scale.

    Args:
        processes: How many processors to run, up to 64. Each uses a core, and one that dies is replaced.
        state_dir: Where to cache the shards. Each command needs its own. By default PIPELINE_STATE_DIR.
    """
    if processes > 1:
        return _supervise(processes, state_dir, http, target, logs)
    from pipeline.processor.processor import Processor

    logs.start()
    service = Processor(target.settings(state_dir=state_dir))
    monitored = None
    if http.http_port:
        from pipeline.monitoring.processor import monitoring_processor

        monitored = monitoring_processor(service, http.http_host, http.http_port)
    with monitored or nullcontext(), stop_on_signal() as stop:
        run_processor(service, stop)
    return 0


def run_processor(service: "Processor", stop: threading.Event) -> None:
    """Runs a processor that has this process to itself."""
    from pipeline.kafka.patience import Patience

    # A step allocates many short-lived records with no cycles, which the collector would walk in vain.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
    use_one_heap()
    Patience(service.settings, stop).call(lambda: service.run(stop))


def _supervise(count: int, state_dir: Path | None, http: Monitoring, target: Target, logs: Logs) -> int:
    leave_init_behind()
    from pipeline.cli.supervisor import Supervisor
    from pipeline.monitoring.endpoint import serving
    from pipeline.monitoring.processes import ChildrensHealth, ChildrensMetrics

    logs.start()
    settings = target.settings(state_dir=state_dir)
    service = Supervisor(count, settings.state_dir, target, logs, is_monitored=bool(http.http_port))
    monitored = None
    if http.http_port:
        health, metrics = ChildrensHealth(service.children), ChildrensMetrics(service.children)
        monitored = serving(http.http_host, http.http_port, health, metrics)
    with monitored or nullcontext(), stop_on_signal(service.abort) as stop:
        return 0 if service.run(stop) else 1


def worker(
    app: str | None = None,
    /,
    *,
    queues: list[str] | None = None,
    concurrency: int = 10,
    pool: Pool = "threads",
    lease: str = "30s",
    grace: str = "25s",
    stop_grace: str = "5s",
    max_jobs_per_child: int | None = None,
    max_memory_per_child: str | None = None,
    buckets: list[str] | None = None,
    burst: Switch = False,
    http: Monitoring = UNMONITORED,
    target: Target = ENVIRONMENT,
    logs: Logs = TEXT_LOGS,
) -> None:
    """Run an app's jobs. SIGTERM or Ctrl-C lets running jobs finish, and a second one does not.

    Args:
        app: The app, as module:attribute, imported from the current folder. With manage.py, leave it out.
        queues: The queues to serve, such as a,b. By default those of the app's kinds.
        concurrency: How many jobs run at once.
        pool: Where handlers run. A process can be killed at a timeout, and has a GIL of its own.
        lease: How long after this worker falls silent its jobs run elsewhere.
        grace: How long running jobs may take to finish at a stop. The rest are handed back.
        stop_grace: How long a handler that is told to stop may tidy up, before its processes are killed.
        max_jobs_per_child: With --pool processes, replace a child after this many jobs.
        max_memory_per_child: With --pool processes, replace a child that holds more after a job, as in 500MB.
        buckets: The priorities to serve, of high,normal,low. By default all.
        burst: Exit when nothing is ready or running.
    """
    if (app := app_path(app)) is None:
        raise UsageError("Name the APP whose jobs to run, as in `pipeline worker tasks:app`.")
    leave_init_behind()
    from pipeline.worker import Worker, WorkerOptions
    from pipeline.worker.execution.handlers_process import prepare_for_handlers
    from pipeline.worker.execution.reaper import kill_descendants

    logs.start()
    with usage():
        options = WorkerOptions(
            queues=names(queues),
            concurrency=concurrency,
            pool=pool,
            lease_ms=to_milliseconds("--lease", lease),
            grace_ms=to_milliseconds("--grace", grace),
            stop_grace_ms=to_milliseconds("--stop-grace", stop_grace),
            max_jobs_per_child=max_jobs_per_child,
            max_memory_per_child_bytes=_to_bytes("--max-memory-per-child", max_memory_per_child),
            buckets=names(buckets) or BUCKETS,
            burst=burst,
            app_path=app,
        )
    use_one_heap()
    loaded = load_app(app)
    loaded._configure(**target.overrides())
    service = Worker(loaded, options)
    prepare_for_handlers()
    # Under `--pool processes` each child's reaper does this, and must be left alive to.
    end_handlers_processes = kill_descendants if pool == "threads" else lambda: None

    def end_process() -> None:
        try:
            end_handlers_processes()
        finally:
            exit_at_once()

    service.end_process, status = end_process, 1
    monitored = None
    if http.http_port:
        from pipeline.monitoring.worker import monitoring_worker

        monitored = monitoring_worker(service, http.http_host, http.http_port)
    try:
        with monitored or nullcontext(), stop_on_signal(service.abort, end_process) as stop:
            service.run(stop)
        status = 0
    finally:
        if service.has_cut_runs_short:
            end_handlers_processes()
        if service.shared is not None:
            limit_exit(1 if service.has_cut_runs_short else max(1, options.stop_grace_ms / 1000), status)


def _to_bytes(flag: str, size: str | None) -> int | None:
    if size is None:
        return None
    with suppress(ValueError):
        if size.strip()[-1:].isalpha():  # a bare number could as well mean kilobytes, as it does in Celery
            return int(TypeAdapter(ByteSize).validate_python(size.strip()))
    raise invalid_option(flag, "a size with its unit, such as 500MB or 2GiB", size)
