"""A job retries with backoff until it is dead, and an operator gives it a fresh set of attempts."""

from pipeline import App, Backoff
from pipeline.testing import Harness

app = App()
bank = {"is_up": True}


@app.job("fetch_rates", max_attempts=3, backoff=Backoff.exponential(base="2s", cap="1m"))
def fetch_rates() -> float:
    if not bank["is_up"]:
        raise ConnectionError("the bank is away")
    return 1.08


if __name__ == "__main__":
    with Harness(app) as jobs:
        bank["is_up"] = False
        handle = fetch_rates.enqueue()
        for wait in ("0s", "2s", "4s"):
            jobs.advance(wait)
            jobs.drain(raise_errors=False)
            job = handle.status()
            print(f"after {wait}: attempt {job.attempts} failed, and the job is {job.state}")
        assert job.cause == "attempts_exhausted"

        bank["is_up"] = True
        app.admin.retry(state="dead")
        assert handle.result() == 1.08
