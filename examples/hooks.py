"""Every hook, around one job that dies."""

from collections.abc import Iterator

from pipeline import App, Fail, JobInfo, PreparedJob, RunningJob
from pipeline.testing import Harness

app = App()
calls = []


@app.job("charge")
def charge() -> None:
    raise Fail("the card has expired")


@app.on_startup
def start() -> None:
    calls.append("start")


@app.before_enqueue
def label(job: PreparedJob) -> PreparedJob:
    calls.append("label")
    return job.using(custom={"tenant": "acme"})


@app.around_job
def watch(job: RunningJob) -> Iterator[None]:
    calls.append(f"enter {job.custom.get('tenant')}")
    try:
        yield
    finally:
        calls.append("leave")


@app.on_dead
def report(job: JobInfo) -> None:
    calls.append(f"report {job.cause}")


@app.on_shutdown
def stop() -> None:
    calls.append("stop")


if __name__ == "__main__":
    with Harness(app) as jobs:
        charge.enqueue()
        jobs.drain()
    print(*calls, sep="\n")
    assert calls == ["start", "label", "enter acme", "leave", "report failed_permanently", "stop"]
