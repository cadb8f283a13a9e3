"""What every role needs of Kafka: clients, topics, and the namespace's `config`."""
