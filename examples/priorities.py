"""Lower numbers run first, and a delayed job waits whatever its priority."""

from pipeline import App
from pipeline.testing import Harness

app = App()
sent = []


@app.job("send")
def send(what: str) -> None:
    print("sending the", what)
    sent.append(what)


if __name__ == "__main__":
    with Harness(app) as jobs:
        send.using(priority="low").enqueue("newsletter")
        send.enqueue("receipt")
        send.using(priority="high").enqueue("login code")
        send.using(priority=0, delay="1h").enqueue("reminder")
        jobs.drain()
        jobs.advance("1h")
        jobs.drain()
    assert sent == ["login code", "receipt", "newsletter", "reminder"]
