"""Faults on real processes: three brokers, three processors and four workers, all on loopback."""
