"""The decisions. Each takes the state, a command and the time, changes nothing, and returns a fact."""
