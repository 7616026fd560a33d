"""The upper bound: confluent-kafka consuming and producing each record, with no other work."""

from confluent_kafka import Consumer, Producer

from scripts.benchmarks.peers.step import parse_arguments

options = parse_arguments()
broker_settings = {"bootstrap.servers": options.kafka}
group_settings = {
    "group.id": options.group,
    "auto.offset.reset": "earliest",
    "session.timeout.ms": 60_000,
}
consumer = Consumer(broker_settings | group_settings | {"fetch.queue.backoff.ms": 10})
producer = Producer(broker_settings | {"linger.ms": 20, "queue.buffering.max.messages": 0})
consumer.subscribe([options.topic])
while True:
    for record in consumer.consume(10_000, 0.02):
        producer.produce(options.changes_topic, record.value(), record.key())
    producer.poll(0)
