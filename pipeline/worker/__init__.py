"""Runs jobs: reports demand, reads offers, calls handlers, and reports how each run ended."""

from pipeline.worker.options import WorkerOptions
from pipeline.worker.worker import Worker

__all__ = ["Worker", "WorkerOptions"]
