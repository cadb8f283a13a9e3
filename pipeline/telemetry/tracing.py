"""Carries W3C trace context from an enqueue to its handler. It is idle until an app uses OpenTelemetry."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.current import RunningJob
from pipeline.kinds.signals import Cancel, Snooze


def trace_headers() -> list[tuple[str, bytes]]:
    """The caller's current span, as Kafka headers."""
    if "opentelemetry.trace" not in sys.modules:
        return []
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(carrier)
    return [(name, value.encode()) for name, value in carrier.items()]


def is_tracing() -> bool:
    if "opentelemetry.trace" not in sys.modules:
        return False
    from opentelemetry import trace

    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


@contextmanager
def traced(job: RunningJob) -> Iterator[None]:
    """Middleware: a span for each run, as a child of the span that enqueued its job."""
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    carrier = {"traceparent": job._offered.traceparent or "", "tracestate": job._offered.tracestate or ""}
    attributes: dict[str, str | int] = {
        "messaging.system": "pipeline",
        "messaging.operation.name": "rollback" if job._offered.rollback else "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": job.queue,
        "messaging.message.id": job.id,
        "pipeline.job.type": job.type,
        "pipeline.job.attempts": job.attempts,
    }
    with trace.get_tracer("pipeline").start_as_current_span(
        f"{attributes['messaging.operation.name']} {job.type}",
        TraceContextTextMapPropagator().extract(carrier),
        trace.SpanKind.CONSUMER,
        attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except (Snooze, Cancel):  # these are the handler's decisions, and no errors
            raise
        except Exception as error:
            span.record_exception(error)
            span.set_status(trace.StatusCode.ERROR, f"{type(error).__name__}: {error}")
            raise
