"""Payload contracts outside the rules: where they come from, how they change, and how handlers get Avro."""
