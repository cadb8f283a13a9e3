"""Runs shards: reads their input, steps their rules, and makes each step durable."""
