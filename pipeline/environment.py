"""Turns `PIPELINE_*` variables into settings. Values stay text: a password may look like JSON or a number."""

import logging
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any

logger = logging.getLogger(__name__)

PREFIX = "pipeline_"
KAFKA_PREFIX = "kafka__"

# librdkafka's only names with underscores, apart from its callbacks, which all end in `_cb`.
UNDERSCORED_PROPERTIES = {"log_level", "ssl_ca", "ssl_certificate", "ssl_engine_callback_data", "ssl_key"}

# Kubernetes sets these for a service named `pipeline-kafka`.
KUBERNETES_NAMES = ("kafka_port", "kafka_service_")


def read_variables(variables: Mapping[str, str | None], fields: Collection[str]) -> dict[str, Any]:
    """`variables` has lower-case names, as pydantic-settings gives them."""
    values: dict[str, Any] = {}
    for variable, value in variables.items():
        name = variable.removeprefix(PREFIX)
        if name == variable or value is None:
            continue
        if name.startswith(KAFKA_PREFIX) and name != KAFKA_PREFIX:
            values.setdefault("kafka", {})[kafka_property_name(name.removeprefix(KAFKA_PREFIX))] = value
        elif name in fields and name != "kafka":
            values[name] = value
        elif meant := _nearest_field(name, fields):
            logger.warning(
                "%s is not a setting and is ignored. Did you mean %s?",
                variable.upper(),
                variable_name(meant),
                extra={"event": "unknown_setting"},
            )
    return values


def variable_name(field: str) -> str:
    return f"{PREFIX}{KAFKA_PREFIX + '<name>' if field == 'kafka' else field}".upper()


def kafka_property_name(name: str) -> str:
    """`sasl_password` is `sasl.password`. A doubled underscore stands for a real one."""
    if "." in name or name in UNDERSCORED_PROPERTIES or name.endswith("_cb"):
        return name
    return "_".join(part.replace("_", ".") for part in name.split("__"))


def _nearest_field(name: str, fields: Collection[str]) -> str | None:
    if name.startswith(KUBERNETES_NAMES):
        return None
    if matches := get_close_matches(name, fields, n=1, cutoff=0.75):
        return matches[0]
    return "kafka" if name.startswith("kafka_") else None
