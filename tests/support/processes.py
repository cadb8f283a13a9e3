"""`pipeline` commands as real processes, for tests that signal or kill them."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

from tests.support.waiting import wait_until


def environment_for(settings):
    return {
        **os.environ,
        "PIPELINE_BOOTSTRAP_SERVERS": settings.bootstrap_servers,
        "PIPELINE_NAMESPACE": settings.namespace,
        "PIPELINE_SHARDS": str(settings.shards),
        "PIPELINE_STATE_DIR": str(settings.state_dir),
    }


class Process(subprocess.Popen):
    def __init__(self, command, log_file, **options):
        self.log_file = log_file
        with log_file.open("w") as log:
            super().__init__(command, stdout=log, stderr=log, start_new_session=True, **options)

    @property
    def output(self):
        return self.log_file.read_text()

    def wait_for(self, text, timeout_seconds=60):
        wait_until(
            lambda: self.poll() is not None or text in self.output,
            f"{text!r} is logged",
            timeout_seconds=timeout_seconds,
        )
        assert text in self.output, self.output
        return self


class Processes:
    """Call it to start a command. On leaving, each is killed with its children, and its output is printed."""

    def __init__(self, environment, folder):
        self.environment, self.folder, self.started = environment, folder, []

    def __call__(self, *arguments, env=None):
        return self.python("-P", "-m", "pipeline", *arguments, env=env)

    def python(self, *arguments, env=None):
        log_file = self.folder / f"process-{len(self.started)}.log"
        command = [sys.executable, *map(str, arguments)]
        self.started.append(Process(command, log_file, cwd=self.folder, env=self.environment | (env or {})))
        return self.started[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_exception):
        for process in self.started:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            print(f"--- {' '.join(process.args[1:])}\n{process.output[-6000:]}")
