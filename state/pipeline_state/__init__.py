"""Jobs, the rules that change them, and the store that keeps them. Nothing here knows of Kafka.

This package is private to pipeline: its names may change in any release.
"""
