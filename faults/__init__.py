"""Tries to break pipeline's promises: in a seeded simulation, and on real processes. Not in the wheel."""
