"""`make demo`: real work on real Kafka, with a crash in the middle. `story.py` has the scenes."""

import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack

from installation import DemoFailed, temporary_installation
from screen import Screen
from story import Story
from tasks import app

from pipeline import PipelineError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main() -> int:
    screen = Screen()
    handle_stop_signals(signal.default_int_handler)
    try:
        screen.heading("Starting Kafka, a processor and two workers")
        with ExitStack() as cleanup:
            installation = cleanup.enter_context(temporary_installation())
            cleanup.callback(app.close)
            # An impatient Ctrl-C must not cut the cleaning up short.
            cleanup.callback(handle_stop_signals, signal.SIG_IGN)
            Story(installation, screen).tell()
    except KeyboardInterrupt:
        screen.heading("Interrupted. Nothing is left running.")
        return 130
    except (DemoFailed, PipelineError) as error:
        print(f"\nThe demo failed. {error}", file=sys.stderr)
        return 1
    screen.heading("Done. Nothing is left running.")
    screen.say("The jobs are in examples/demo/tasks.py. For your own first job, see README.md.")
    return 0


def handle_stop_signals(handler: Callable[..., object] | signal.Handlers) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, handler)


if __name__ == "__main__":
    sys.exit(main())
