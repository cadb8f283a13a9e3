"""The production rules, step and worker protocol, on a simulated log and clock, under seeded faults."""
