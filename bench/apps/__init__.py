"""The same job in each queue. A module gives `send(numbers, shape)`, sync or async."""
