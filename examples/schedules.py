"""A job at nine on each weekday, in Paris."""

from datetime import UTC, datetime

from pipeline import App, current_job
from pipeline.testing import Harness

app = App()


@app.job("digest")
def digest() -> None:
    print(f"the digest for {current_job().scheduled_for:%A, %H:%M %Z}")


app.schedule("morning-digest", digest.prepare(), cron="0 9 * * MON-FRI", zone="Europe/Paris")

if __name__ == "__main__":
    with Harness(app, now=datetime(2030, 1, 6, tzinfo=UTC)) as jobs:
        jobs.advance("7d")
        assert jobs.drain() == 5
