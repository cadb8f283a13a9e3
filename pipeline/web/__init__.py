"""The HTTP API and the dashboard. They need the `web` extra."""

from pipeline.web.access import Visitor
from pipeline.web.application import create_app

__all__ = ["Visitor", "create_app"]
