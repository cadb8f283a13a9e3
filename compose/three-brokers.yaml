# Laid over compose.yaml: three replicas of every record, two of them in sync. Start it on empty volumes.
x-cluster: &cluster
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093,2@kafka-2:9093,3@kafka-3:9093
  KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 3
  KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 3
  KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 2
  KAFKA_DEFAULT_REPLICATION_FACTOR: 3
  KAFKA_MIN_INSYNC_REPLICAS: 2

x-client: &client
  environment:
    PIPELINE_BOOTSTRAP_SERVERS: kafka:19092,kafka-2:19092,kafka-3:19092
    PIPELINE_REPLICATION_FACTOR: 3
  depends_on: &others
    kafka-2: { condition: service_healthy }
    kafka-3: { condition: service_healthy }

services:
  kafka:
    environment: *cluster

  kafka-2:
    extends: { file: kafka.yaml, service: broker }
    ports: ["127.0.0.1:9094:9092"]
    volumes: [kafka-2:/var/lib/kafka/data]
    environment:
      <<: *cluster
      KAFKA_NODE_ID: 2
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka-2:19092,OUTSIDE://127.0.0.1:9094

  kafka-3:
    extends: { file: kafka.yaml, service: broker }
    ports: ["127.0.0.1:9095:9092"]
    volumes: [kafka-3:/var/lib/kafka/data]
    environment:
      <<: *cluster
      KAFKA_NODE_ID: 3
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka-3:19092,OUTSIDE://127.0.0.1:9095

  registry:
    depends_on: *others
  processor: *client
  worker: *client
  dashboard: *client

volumes:
  kafka-2:
  kafka-3:
