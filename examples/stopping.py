"""Three ways in which a job ends without finishing its work."""

import asyncio

from pipeline import App
from pipeline.testing import Harness

app = App()


@app.job("call_supplier", max_attempts=1, timeout="50ms")
async def call_supplier() -> None:
    await asyncio.Event().wait()  # the supplier never answers


if __name__ == "__main__":
    with Harness(app) as jobs:
        expired = call_supplier.using(expires="1m").enqueue()
        cancelled = call_supplier.enqueue()
        cancelled.cancel()
        jobs.advance("2m")

        timed_out = call_supplier.enqueue()
        jobs.drain(raise_errors=False)

        print(timed_out.status().errors[0].message)
        assert timed_out.status().errors[0].type == "Timeout"
        assert expired.status().cause == "expired"
        assert cancelled.status().state == "cancelled"
