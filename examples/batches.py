"""One call sends 250 enqueues, which fold into three jobs."""

from pipeline import App, Batch
from pipeline.testing import Harness

app = App()
sizes = []


@app.job("index", batch=Batch(path=".ids", limit=100, linger="2s"))
def index(ids: list[int]) -> None:
    print(f"indexing {ids[0]} to {ids[-1]}")
    sizes.append(len(ids))


if __name__ == "__main__":
    with Harness(app) as jobs:
        app.enqueue_many(index.prepare([number]) for number in range(250))
        jobs.advance("2s")
        jobs.drain()
    assert sizes == [100, 100, 50]
