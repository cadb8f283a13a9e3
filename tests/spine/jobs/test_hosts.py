"""The client in the programs that users put it in, from the interpreter's start to its exit."""

import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from textwrap import dedent
from urllib.request import urlopen

import pytest

from pipeline import App
from tests.support.processes import environment_for
from tests.support.running import running_worker

pytestmark = pytest.mark.slow

PATCHES = {
    "gevent": "from gevent import monkey; monkey.patch_all()",
    "eventlet": "import warnings; warnings.simplefilter('ignore'); import eventlet; eventlet.monkey_patch()",
}
TASKS = """
from pipeline import App
app = App()
double = app.job("double", queue="hosts")(lambda number: None)
"""
# It counts only while the others let it run.
TICKER = """
import threading, time
ticks = []
def tick():
    while True:
        ticks.append(time.sleep(0.01))
threading.Thread(target=tick, daemon=True).start()
"""


@pytest.fixture(scope="module", autouse=True)
def worker(processor):
    settings = processor.settings
    with closing(App(bootstrap_servers=settings.bootstrap_servers, namespace=settings.namespace)) as app:
        app.job("double", queue="hosts")(lambda number: 2 * number)
        with running_worker(app):
            yield


@pytest.fixture
def python(settings, tmp_path):
    """Runs the parts as one script, which must end well and quietly, and gives the words that it printed."""
    (tmp_path / "tasks.py").write_text(TASKS)

    def run(*parts, is_quiet=True):
        (tmp_path / "script.py").write_text("\n".join(map(dedent, parts)))
        command, env = [sys.executable, "script.py"], environment_for(settings)
        done = subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=100, check=False
        )
        assert done.returncode == 0, done.stderr
        assert not (is_quiet and done.stderr), done.stderr
        return done.stdout.split()

    return run


@pytest.mark.parametrize("library", PATCHES)
def test_every_part_of_the_client_works_on_greenlets(python, library, tmp_path):
    (tmp_path / "pipeline.toml").write_text(f'[[queues]]\nname = "{library}"\n')
    script = """
        import os
        from concurrent.futures import ThreadPoolExecutor
        from tasks import app, double

        with ThreadPoolExecutor(50) as greenlets:
            print(sum(greenlets.map(lambda number: double.enqueue(number).result(60), range(50))))
        print(sum(each.result(60) for each in app.enqueue_many(double.prepare(n) for n in range(10))))
        print(double.using(delay="1h").enqueue(1).cancel(60), app.admin.queue("hosts").name)
        print(len(app.admin.apply("pipeline.toml").differences), len(app.admin.rejected(id="none")))
        print(isinstance(app.admin.diagnose(), list))

        if (child := os.fork()) == 0:
            if "eventlet" in globals():  # as its servers must, or both processes share one epoll
                eventlet.hubs.use_hub()
            os._exit(double.enqueue(3).result(60))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

        @app.before_enqueue
        async def unchanged(job):
            return job

        print(double.enqueue(4).result(60))
    """
    assert python(PATCHES[library], script) == ["2450", "90", "True", "hosts", "1", "0", "True", "6", "8"]


@pytest.mark.parametrize("library", PATCHES)
def test_other_greenlets_run_while_a_broker_keeps_silent(python, library):
    script = """
        from pipeline import App, EnqueueFailed
        app = App(bootstrap_servers="127.0.0.1:{port}", enqueue_timeout="2s")
        try:
            app.enqueue("double")
        except EnqueueFailed:
            print(len(ticks))
    """
    with socket.create_server(("127.0.0.1", 0)) as silent:
        [ticks] = python(PATCHES[library], TICKER, script.format(port=silent.getsockname()[1]))
    assert int(ticks) > 20  # a hub that waits with librdkafka gets a turn about once a second


@pytest.mark.parametrize("library", PATCHES)
def test_an_app_that_was_used_before_the_patching_goes_on(python, library):
    use = "print(double.enqueue(1).result(60))"
    # Both libraries complain of the threads and objects that they find.
    assert python("from tasks import double", use, PATCHES[library], use, is_quiet=False) == ["2", "2"]


@pytest.mark.parametrize(
    ("flags", "first_line"),
    [
        (["--worker-class=gevent"], ""),
        (["--worker-class=gevent", "--preload"], ""),
        (["--worker-class=gevent", "--preload"], PATCHES["gevent"]),
        (["--worker-class=gthread", "--threads=4", "--preload"], ""),
    ],
)
def test_gunicorn_serves_an_app_that_enqueues_at_import_and_in_requests(spawn, tmp_path, flags, first_line):
    site = """
        double.enqueue(0).result(60)

        def application(request, start):
            start("200 OK", [])
            return [b"%d" % double.enqueue(int(request["QUERY_STRING"])).result(60)]
    """
    (tmp_path / "wsgi.py").write_text(first_line + TASKS + dedent(site))
    flags = [*flags, "--workers=2", "--timeout=90", "--bind=127.0.0.1:0", "--no-control-socket"]
    server = spawn.python("-m", "gunicorn", *flags, "wsgi").wait_for("Booting worker")
    [url] = re.findall(r"http://127\.0\.0\.1:\d+", server.output)

    def get(number):
        with urlopen(f"{url}/?{number}", timeout=60) as answer:
            return int(answer.read())

    with ThreadPoolExecutor(20) as visitors:
        assert list(visitors.map(get, range(40))) == list(range(0, 80, 2))
    server.terminate()
    assert server.wait(60) == 0
    assert not re.search("Traceback|ERROR|CRITICAL", server.output)


def test_the_async_twins_work_under_uvloop(python):
    script = """
        import asyncio, uvloop
        from tasks import app, double

        async def main():
            handles = await asyncio.gather(*map(double.aenqueue, range(5)))
            handles += await app.aenqueue_many(map(double.prepare, range(5)))
            print(sum(await asyncio.gather(*(handle.aresult(60) for handle in handles))))

        uvloop.run(main())
        uvloop.run(main())
    """
    assert python(script) == ["40", "40"]


def test_exit_handlers_enqueue_whenever_they_were_registered(python):
    script = """
        import atexit
        use = lambda number: print(double.enqueue(number).result(60))
        atexit.register(use, 3)
        from tasks import double
        atexit.register(use, 2)
        use(1)
    """
    assert python(script) == ["2", "4", "6"]


def test_a_first_enqueue_may_come_from_an_exit_handler_and_a_later_one_is_refused_at_once(python):
    script = """
        import atexit
        from tasks import double

        class Last:
            def __del__(self, double=double, print=print):
                try:
                    double.enqueue(2)
                except Exception as error:
                    print(type(error).__name__)

        last = Last()
        atexit.register(lambda: print(double.enqueue(1).result(60)))
    """
    assert python(script) == ["2", "SetupError"]


def test_a_signal_handler_enqueues_wherever_it_interrupts_an_enqueue(python):
    script = """
        import signal
        from pipeline.client import kafka_link
        from tasks import double

        def interrupt_once(owner, name):
            original = getattr(owner, name)

            def interrupted(*args, **kwargs):
                setattr(owner, name, original)
                signal.raise_signal(signal.SIGUSR1)
                return original(*args, **kwargs)

            setattr(owner, name, interrupted)

        signal.signal(signal.SIGUSR1, lambda *_: print(double.enqueue(1).result(30)))
        connecting, sending = (kafka_link, "new_producer"), (kafka_link, "trace_headers")
        asking = (kafka_link.Question, "as_request")
        for place in (connecting, sending, asking):
            interrupt_once(*place)
            print(double.enqueue(2).result(60))
    """
    assert python(script) == ["2", "4"] * 3


def test_a_finalizer_enqueues_from_the_thread_that_collects_acknowledgements(python):
    script = """
        import threading
        from tasks import app, double

        link, handles, collected = app._link, [], threading.Event()

        class Resource:
            def __del__(self):
                handles.append(double.enqueue(5))
                print(threading.current_thread().name)
                collected.set()

        def conclude(*arguments, held=[Resource()], original=link._conclude):
            held.clear()  # as if the garbage collector ran here
            original(*arguments)

        link._conclude = conclude
        double.enqueue(1)
        collected.wait(60)
        print(handles[0].result(60))
    """
    assert python(script) == ["acknowledgements", "10"]
