"""One account's payment fails twice and is rolled back. Its next payment waits, and another's does not."""

from pipeline import App, FromPayload
from pipeline.testing import Harness

app = App()
events = []


@app.job("pay", key=FromPayload(only=[".account"]), max_attempts=2)
def pay(account: str, cents: int) -> None:
    if cents > 10_000:
        raise ConnectionError("the bank wants to think about it")
    events.append(f"{account} paid {cents}")


@pay.rollback
def release_hold(account: str, cents: int) -> None:
    events.append(f"{account} got {cents} back")


if __name__ == "__main__":
    with Harness(app) as jobs:
        pay.enqueue("ada", 25_000)
        pay.enqueue("ada", 100)
        pay.enqueue("grace", 200)
        jobs.drain(raise_errors=False)
        jobs.advance("2s")
        jobs.drain(raise_errors=False)
    print(*events, sep="\n")
    assert events == ["grace paid 200", "ada got 25000 back", "ada paid 100"]
