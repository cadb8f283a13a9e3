"""What travels through Kafka: the names of topics, and records as Avro or JSON."""
