"""`pipeline broker`."""

from pathlib import Path

from platformdirs import user_data_path

from pipeline.cli.flags import ENVIRONMENT, TEXT_LOGS, Logs, Port
from pipeline.cli.output import say
from pipeline.cli.signals import interruptible, stop_on_signal
from pipeline.embedded import Broker
from pipeline.errors import SetupError


def broker(*, port: Port = 9092, data_dir: Path | None = None, logs: Logs = TEXT_LOGS) -> None:
    """Run the embedded Kafka alone, on loopback. It is for development: one node, and no passwords.

    Args:
        port: The port to listen on.
        data_dir: Where its topics last between runs. By default in your user's data folder.
    """
    logs.start()
    folder = data_dir or user_data_path("kafka-job-pipeline") / "broker"
    kafka = Broker(folder, port, maven_mirror=ENVIRONMENT.settings().maven_mirror)
    with interruptible(), kafka, stop_on_signal() as stop:
        say(f"Kafka is ready at {kafka.address}, with its data in {folder}. Ctrl-C stops it.")
        while not stop.wait(0.2):
            require_running(kafka)


def require_running(kafka: Broker) -> None:
    if not kafka.is_running:
        raise SetupError(f"The embedded Kafka has exited. Its log, {kafka.log_file}, says why.")
