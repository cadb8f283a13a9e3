"""Plain data: what comes in (commands), what is decided (facts), what goes out, and what is stored.

Records that travel on public topics mirror the Avro contracts field for field. Times are UTC
milliseconds, and durations end in `_ms`.
"""
