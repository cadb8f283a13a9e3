"""A queue that holds three jobs, and starts two a second."""

from pathlib import Path

from pipeline import App, QueueFull
from pipeline.testing import Harness

app = App()


@app.job("send_text", queue="texts")
def send_text(number: int) -> None:
    print("sent text", number)


if __name__ == "__main__":
    with Harness(app, config=Path(__file__).with_suffix(".toml")) as jobs:
        for number in range(4):
            try:
                send_text.enqueue(number).accepted()
            except QueueFull as error:
                print(f"text {number} was refused: {error}")
        assert jobs.drain() == 2
        jobs.advance("1s")
        assert jobs.drain() == 1
