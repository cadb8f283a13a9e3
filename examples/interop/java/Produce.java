import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.File;
import java.nio.ByteBuffer;
import java.util.Map;
import java.util.UUID;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.avro.message.BinaryMessageEncoder;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteBufferSerializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Enqueues a job in Avro's single-object encoding, which needs no registry. */
public class Produce {
  public static void main(String[] arguments) throws Exception {
    if (arguments.length != 2) {
      System.err.println("usage: Produce.java path/to/enqueue.avsc USER_ID");
      System.exit(2);
    }
    Schema schema = new Schema.Parser().parse(new File(arguments[0]));
    long userId = Long.parseLong(arguments[1]);
    String servers = System.getenv().getOrDefault("PIPELINE_BOOTSTRAP_SERVERS", "127.0.0.1:9092");
    String topic = System.getenv().getOrDefault("PIPELINE_NAMESPACE", "jobs") + ".enqueue";

    // The builder fills in the schema's defaults.
    GenericRecord job =
        new GenericRecordBuilder(schema)
            .set("id", UUID.randomUUID().toString())
            .set("type", "send_email")
            .set("queue", "emails")
            .set("payload", UTF_8.encode("{\"user_id\": " + userId + "}"))
            .set("encoding", "application/json")
            .set("idempotency_key", "welcome-" + userId)
            .set("producer", "java")
            .build();
    ByteBuffer value = new BinaryMessageEncoder<GenericRecord>(GenericData.get(), schema).encode(job);

    Map<String, Object> config = Map.of("bootstrap.servers", servers);
    try (var producer = new KafkaProducer<>(config, new StringSerializer(), new ByteBufferSerializer())) {
      producer.send(new ProducerRecord<>(topic, "emails", value)).get();
    }
    System.out.println(job.get("id"));
  }
}
