"""Small consumers that act on what processors write. Each has a consumer group, and none holds up jobs."""
