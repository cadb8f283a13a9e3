"""An id, an idempotency key and a unique key each drop duplicates, for different lengths of time."""

from pipeline import App, FromPayload
from pipeline.testing import Harness

app = App()


@app.job("sync")
def sync(user_id: int) -> None: ...


if __name__ == "__main__":
    ways = {
        "unique_key": sync.using(unique_key=FromPayload()),
        "id": sync.using(id="sync-7"),
        "idempotency_key": sync.using(idempotency_key=FromPayload()),
    }
    dropped = {}
    for name, way in ways.items():
        with Harness(app) as jobs:
            way.enqueue(7)
            while_waiting = way.enqueue(7).accepted().duplicate
            jobs.drain()
            just_after = way.enqueue(7).accepted().duplicate
            jobs.drain()
            jobs.advance("1h")
            an_hour_later = way.enqueue(7).accepted().duplicate
        print(f"{name} drops a duplicate: {while_waiting=}, {just_after=}, {an_hour_later=}")
        dropped[name] = [while_waiting, just_after, an_hour_later]

    assert dropped == {
        "unique_key": [True, False, False],
        "id": [True, True, False],
        "idempotency_key": [True, True, True],
    }
