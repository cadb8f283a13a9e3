"""How a service ends: a signal asks for a graceful stop, and another ends the wait for it."""

import atexit
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import count

from pipeline.base.streams import flush_output
from pipeline.base.threads import log_failure, start_thread

_HANG_UP = getattr(signal, "SIGHUP", None)  # Windows has none

log = logging.getLogger("pipeline.cli")


def exit_at_once() -> None:
    os._exit(1)


@contextmanager
def stop_on_signal(
    abort: Callable[[], None] = exit_at_once, end_process: Callable[[], None] = exit_at_once
) -> Iterator[threading.Event]:
    """Gives an event that the first signal sets. The second calls `abort`, and the third `end_process`."""
    stop, received = threading.Event(), count()

    def begin_to_stop(number: int) -> None:
        hint = " Ctrl-C again stops at once." if number == signal.SIGINT else ""
        log.info("Stopping on %s.%s", signal.Signals(number).name, hint, extra={"event": "stopping"})
        stop.set()

    def react(number: int, _frame: object) -> None:
        steps = (partial(begin_to_stop, number), abort, end_process)
        turn = 0 if number == _HANG_UP else next(received)  # a closing terminal may send several
        # On a thread, since the code that the signal interrupted may hold a lock that these need.
        start_thread("signal", steps[min(turn, 2)], log_failure)

    with _handling(react):
        yield stop


def leave_init_behind() -> None:
    """As a container's first process, returns in a child, and stays to pass on signals and reap orphans.

    Reaping in the worker itself would take exit statuses from handlers that wait for their own processes.
    """
    if os.getpid() != 1:
        return
    wanted = {signal.Signals[f"SIG{name}"] for name in ("INT", "TERM", "HUP", "QUIT", "USR1", "USR2", "CHLD")}
    former = signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    if not (child := os.fork()):
        os.setsid()  # or a terminal's Ctrl-C would come twice
        signal.pthread_sigmask(signal.SIG_SETMASK, former)
        return
    while True:
        if (number := signal.sigwait(wanted)) != signal.SIGCHLD:
            os.kill(child, number)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                code = os.waitstatus_to_exitcode(ended[1])
                os._exit(code if code >= 0 else 128 - code)


def limit_exit(seconds: float, status: int) -> None:
    """Bounds Python's wait at exit for other threads, such as that of an `asyncio.to_thread` call.

    It takes two private functions: nothing public runs before that wait, or runs the exit handlers after it.
    """
    is_waiting, has_waited = threading.Event(), threading.Event()
    threading._register_atexit(is_waiting.set)  # type: ignore[attr-defined]
    atexit.register(has_waited.set)

    def watch() -> None:
        if is_waiting.wait() and not has_waited.wait(seconds):
            message = "The worker exits, though a thread that the app started is still busy."
            log.warning(message, extra={"event": "threads_abandoned"})
            atexit._run_exitfuncs()
            flush_output()
            os._exit(status)

    start_thread("exit", watch, log_failure)


def interruptible() -> AbstractContextManager[None]:
    """Makes SIGTERM raise `KeyboardInterrupt` too, for a start-up that has no other way to stop."""
    return _handling(signal.default_int_handler)


@contextmanager
def _handling(handler: Callable[..., object]) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if _HANG_UP is not None and signal.getsignal(_HANG_UP) is not signal.SIG_IGN:  # as under nohup
        numbers.append(_HANG_UP)
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, former in previous.items():
            signal.signal(number, former)
