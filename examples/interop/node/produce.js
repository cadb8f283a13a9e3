// Enqueues a job through a schema registry's serializer. It registers nothing.
import { randomUUID } from "node:crypto";
import { SchemaRegistry } from "@kafkajs/confluent-schema-registry";
import kafkajs from "kafkajs";

const {
  PIPELINE_BOOTSTRAP_SERVERS: servers = "127.0.0.1:9092",
  PIPELINE_NAMESPACE: namespace = "jobs",
  PIPELINE_SCHEMA_REGISTRY_URL: host,
} = process.env;
const userId = Number(process.argv[2]);
if (!host || !Number.isSafeInteger(userId)) {
  console.error("usage: PIPELINE_SCHEMA_REGISTRY_URL=... node produce.js USER_ID");
  process.exit(2);
}

const topic = `${namespace}.enqueue`;
const job = {
  id: randomUUID(),
  type: "send_email",
  queue: "emails",
  payload: Buffer.from(JSON.stringify({ user_id: userId })),
  encoding: "application/json",
  idempotency_key: `welcome-${userId}`,
  producer: "node",
};

// Version 1 is the processor's own. The latest may be another producer's, with fewer fields.
const registry = new SchemaRegistry({ host });
const value = await registry.encode(await registry.getRegistryId(`${topic}-value`, 1), job);

const kafka = new kafkajs.Kafka({ brokers: servers.split(","), logLevel: kafkajs.logLevel.ERROR });
const producer = kafka.producer({ allowAutoTopicCreation: false });
await producer.connect();
await producer.send({ topic, messages: [{ key: job.queue, value }] });
await producer.disconnect();
console.log(job.id);
