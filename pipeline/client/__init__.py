"""Enqueues jobs, and asks after them."""
