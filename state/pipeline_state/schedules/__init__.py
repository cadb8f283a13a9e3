"""Recurring jobs. Policies declare a schedule, and the shard of its job's queue keeps its time."""
