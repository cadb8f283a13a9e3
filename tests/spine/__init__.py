"""Jobs, end to end on real Kafka. Tests here have a namespace each, and those in `jobs` share one."""
