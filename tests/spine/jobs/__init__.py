"""Tests that never stop the processor. They share one, and each has queues of its own."""
