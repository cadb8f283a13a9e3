"""The checks of an enqueue that need only the policies, in their documented order.

The Python client runs these too, so it raises at the call what the processor would answer.
"""

from operator import attrgetter

from pipeline_state.payloads.folding import open_batch
from pipeline_state.records.commands import Enqueue
from pipeline_state.records.options import CustomValue
from pipeline_state.records.policies import QueuePolicy
from pipeline_state.records.rejections import Rejection, invalid, quoted
from pipeline_state.rules.budget_checks import check_use
from pipeline_state.rules.validity import KEYS, is_plain, request_problem

# A topic takes `max_message_bytes` and a mebibyte more, of which errors may need most.
_SPARE_BYTES = 65_536
_KEYS = (*KEYS, "producer", "parent_id")
_keys_of = attrgetter(*_KEYS)


def check(enqueue: Enqueue, policy: QueuePolicy, now: int) -> Rejection | None:
    return check_request(enqueue) or check_queue(policy) or check_job(enqueue, policy, now)


def check_request(enqueue: Enqueue) -> Rejection | None:
    problem = request_problem(enqueue)
    return None if problem is None else invalid(problem)


def check_queue(policy: QueuePolicy) -> Rejection | None:
    if policy.strict_queues and not policy.declared:
        message = (
            f"strict_queues is on and queue {quoted(policy.name)} is not declared: "
            "add it to [[queues]] and run `pipeline config apply`"
        )
        return Rejection("UnknownQueue", message, queue=policy.name[:16_384])
    if (size := len(policy.name.encode())) > policy.max_queue_name_bytes:
        return _over("QueueNameTooLong", "the queue's name", size, policy, "max_queue_name_bytes")
    return None


def check_job(enqueue: Enqueue, policy: QueuePolicy, now: int) -> Rejection | None:
    if (size := len(enqueue.type.encode())) > policy.max_job_type_bytes:
        return _over("JobTypeNameTooLong", "the type's name", size, policy, "max_job_type_bytes")
    if policy.allowed_job_types is not None and enqueue.type not in policy.allowed_job_types:
        message = _not_among(f"type {quoted(enqueue.type)}", policy, "allowed_job_types")
        return Rejection(
            "JobTypeNotAllowed", message, job_type=enqueue.type, allowed=policy.allowed_job_types
        )
    if rejection := _check_key("id", enqueue.id, policy):
        return rejection
    if is_plain(enqueue):
        return _check_key("parent_id", enqueue.parent_id, policy) or _check_payload(enqueue, policy)
    return (
        _check_keys(enqueue, policy)
        or _check_payload(enqueue, policy)
        or _check_custom(enqueue, policy)
        or _check_horizon(enqueue, policy, now)
        or _check_batch(enqueue)
        or _check_budgets(enqueue, policy)
    )


def due_at(enqueue: Enqueue, now: int) -> int:
    """When a job that was sent `now` falls due. A time in the past means now."""
    asked = now + (enqueue.delay_ms or 0) if enqueue.ready_at is None else enqueue.ready_at
    return max(asked, now + (enqueue.batch.linger_ms if enqueue.batch else 0))


def _check_keys(enqueue: Enqueue, policy: QueuePolicy) -> Rejection | None:
    if enqueue.key is not None and policy.delivery == "open":
        return invalid(f"queue {quoted(policy.name)} is open, so it cannot keep order by key: leave key out")
    for field, key in zip(_KEYS, _keys_of(enqueue), strict=True):
        if key is not None and (rejection := _check_key(field, key, policy)):
            return rejection
    return _check_key("batch.key", enqueue.batch.key if enqueue.batch else None, policy)


def _check_key(field: str, key: str | None, policy: QueuePolicy) -> Rejection | None:
    if key is not None and (size := len(key.encode())) > policy.max_key_bytes:
        return _over("KeyTooLong", field, size, policy, "max_key_bytes", field=field)
    return None


def _check_payload(enqueue: Enqueue, policy: QueuePolicy) -> Rejection | None:
    if enqueue.encoding is None:
        return None
    if (size := len(enqueue.payload or b"")) > policy.max_payload_bytes:
        return _over("PayloadTooLarge", "the payload", size, policy, "max_payload_bytes")
    if len(enqueue.encoding) > 256:
        return invalid(
            f"an encoding is a label of at most 256 characters, but received {quoted(enqueue.encoding)}"
        )
    has_payload = enqueue.payload is not None or enqueue.blob is not None
    if (
        has_payload
        and policy.allowed_encodings is not None
        and enqueue.encoding not in policy.allowed_encodings
    ):
        message = _not_among(f"encoding {quoted(enqueue.encoding)}", policy, "allowed_encodings")
        return Rejection(
            "EncodingNotAllowed", message, encoding=enqueue.encoding, allowed=policy.allowed_encodings
        )
    return None


def _check_custom(enqueue: Enqueue, policy: QueuePolicy) -> Rejection | None:
    if not enqueue.custom:
        return None
    if (count := len(enqueue.custom)) > policy.max_custom_entries:
        return _over("CustomEntriesTooMany", "the custom map", count, policy, "max_custom_entries")
    total = 0
    for key, value in enqueue.custom.items():
        if (size := len(key.encode())) > policy.max_custom_key_bytes:
            what = f"custom key {quoted(key)}"
            return _over("CustomKeyTooLong", what, size, policy, "max_custom_key_bytes", key=key[:16_384])
        total += size + _size_of(value)
    if total > policy.max_custom_total_bytes:
        return _over("CustomMapTooLarge", "the custom map", total, policy, "max_custom_total_bytes")
    if (size := total + 16 * count + len(enqueue.payload or b"")) > policy.max_message_bytes + _SPARE_BYTES:
        return _over("PayloadTooLarge", "the payload with its custom map", size, policy, "max_message_bytes")
    return None


def _size_of(value: CustomValue) -> int:
    if isinstance(value, str):
        return len(value.encode())
    return 1 if isinstance(value, bool) else 8


def _check_horizon(enqueue: Enqueue, policy: QueuePolicy, now: int) -> Rejection | None:
    if (wait_ms := due_at(enqueue, now) - now) > policy.max_schedule_horizon_ms:
        return _over("ScheduledTooFar", "the wait", wait_ms, policy, "max_schedule_horizon_ms")
    return None


def _check_batch(enqueue: Enqueue) -> Rejection | None:
    if enqueue.batch is None:
        return None
    try:
        items = open_batch(enqueue.payload, enqueue.encoding, enqueue.batch)[0].items
    except ValueError as error:
        return invalid(f"the job cannot join a batch: {error}")
    if items > enqueue.batch.limit:
        return invalid(
            f"the batch's limit is {enqueue.batch.limit} items, but this job has {items}: split it"
        )
    return None


def _check_budgets(enqueue: Enqueue, policy: QueuePolicy) -> Rejection | None:
    for use in enqueue.budgets or ():
        if rejection := _check_key("budgets.per", use.per, policy) or check_use(use, policy):
            return rejection
    return None


def _over(
    reason: str,
    what: str,
    actual: int,
    policy: QueuePolicy,
    setting: str,
    *,
    field: str | None = None,
    key: str | None = None,
) -> Rejection:
    limit = getattr(policy, setting)
    unit = setting.rpartition("_")[2]
    message = (
        f"{what} is {actual:,} {unit}, but queue {quoted(policy.name)} allows {limit:,}: "
        f"reduce it, or raise {setting} in pipeline.toml"
    )
    return Rejection(reason, message, limit=limit, actual=actual, field=field, key=key)


def _not_among(what: str, policy: QueuePolicy, setting: str) -> str:
    allowed = getattr(policy, setting)
    return f"{what} is not among {allowed}, which queue {quoted(policy.name)} allows: add it to {setting}"
