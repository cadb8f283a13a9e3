"""A shard's state on disk.

Primary records are what the `state` topic holds. Every index entry is a function of one primary
record, so indexes are never sent anywhere, and a restore can rebuild them record by record.
"""
