"""Kinds without an app, and so without Kafka."""

from pipeline.kinds.kind import KindDecorator


class FakeSender:
    """Keeps what it is given, and returns the job's id in place of a handle."""

    def __init__(self):
        self.sent = []

    def send(self, job):
        self.sent.append(job._record)
        return job.id

    async def asend(self, job):
        return self.send(job)


def job(type="work", sender=None, **options):
    return KindDecorator(sender or FakeSender(), type, options, lambda kind: None)


def send_email(user_id: int, template: str = "welcome") -> str:
    return f"{template} to {user_id}"


def taking(annotation, **options):
    def handler(value: annotation): ...

    return job(**options)(handler)


def received(prepared):
    """The keyword arguments that a worker would give the handler."""
    return prepared.kind._signature.decode(prepared._record.payload, prepared._record.encoding)[1]
