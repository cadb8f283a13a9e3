import pytest


@pytest.fixture
def admin(app, processor):
    """Its shards get long to answer, since the machine may be loaded."""
    return app.admin.using(timeout="30s")


@pytest.fixture
def store(app, processor):
    """`store(count, queue, **options)` enqueues jobs of type `note`, and returns their ids once accepted."""

    def enqueue(count, queue="default", **options):
        jobs = (
            app.prepare("note", {"n": n, "odd": n % 2 == 1}, queue=queue, **options) for n in range(count)
        )
        handles = app.enqueue_many(jobs)
        handles[-1].accepted(30)
        return [handle.id for handle in handles]

    return enqueue
