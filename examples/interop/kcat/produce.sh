#!/bin/sh
# Enqueues a job as JSON. kcat hashes the key with CRC32, so the processor may have to forward the record.
set -eu

case "${1:-}" in
    "" | *[!0-9]*) echo "usage: produce.sh USER_ID" >&2; exit 2 ;;
esac

# kcat makes a record of each line, so the JSON must be on one.
printf '{"type": "send_email", "queue": "emails", "payload": {"user_id": %s}, "idempotency_key": "welcome-%s", "producer": "kcat"}\n' "$1" "$1" |
    kcat -P -b "${PIPELINE_BOOTSTRAP_SERVERS:-127.0.0.1:9092}" -t "${PIPELINE_NAMESPACE:-jobs}.enqueue" -k emails
