"""The addresses that the broker listens on: always loopback, and free before a JVM is started."""

import errno
import socket

from pipeline.errors import SetupError

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def check_listeners(listeners: str) -> None:
    """Checks Kafka's `listeners` property, as in `PLAINTEXT://127.0.0.1:9092,SSL://localhost:9093`."""
    for listener in listeners.split(","):
        host, _, port = listener.strip().partition("://")[2].rpartition(":")
        if host not in (LOOPBACK, "localhost"):
            raise SetupError(
                f"The embedded Kafka listens on loopback only, but was given the listener {listener!r}. "
                f"Use {LOOPBACK} as its host, or run a Kafka cluster to serve other machines."
            )
        if not port.isdecimal() or not 0 < int(port) < 2**16:
            raise SetupError(f"The embedded Kafka's port must be from 1 to 65535, but {port!r} was given.")
        _check_port_is_free(int(port))


def _check_port_is_free(port: int) -> None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise SetupError(
                f"The embedded Kafka cannot listen on port {port}: {error.strerror}. "
                "Choose another port with --port."
            ) from error
    else:
        # macOS lets a loopback listener hide one that is bound to every address, such as Docker's.
        if not _is_answering(port):
            return
    raise SetupError(
        f"Port {port} is in use, so the embedded Kafka cannot start. Stop the program that holds it "
        f"(`lsof -i :{port}` names it), or choose another port with --port. "
        f"If that program is a Kafka, you can use it: PIPELINE_BOOTSTRAP_SERVERS={LOOPBACK}:{port}."
    )


def _is_answering(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((LOOPBACK, port)) == 0
