"""A test deployment of Renown: isolated topics and consumer group, updaters, and the CLI."""

import json
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import wraps
from pathlib import Path
from typing import Self

from confluent_kafka import Consumer, KafkaException, Producer
from confluent_kafka import TopicPartition as Partition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec
from typer.testing import CliRunner

from renown_streams.cli.main import app
from scripts.harness.reader import Reader
from scripts.harness.servers import Process, wait_until

RENOWN = [sys.executable, "-m", "renown_streams"]


def build_environment(**variables: str) -> dict[str, str]:
    """Return this process's environment without RENOWN_* variables, plus `variables`."""
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("RENOWN_")
    }
    return inherited | variables


def run_cli(*arguments: object, check: bool = True, env: dict | None = None, **options):
    """Run the CLI with `arguments` in a subprocess. If `check` is set, assert that it succeeds.

    It inherits no RENOWN_* variables. `env` adds variables, and `options` go to `subprocess.run`.
    """
    command = [*RENOWN, *map(str, arguments)]
    variables = build_environment(**(env or {}))
    result = subprocess.run(command, capture_output=True, text=True, env=variables, **options)
    assert not (check and result.returncode), result.stderr
    return result


def retry_on_kafka_error(request):
    """Decorate `request` to retry on `KafkaException` for 30 s, while a broker restarts."""

    @wraps(request)
    def call_with_retries(*arguments):
        for _ in range(60):
            with suppress(KafkaException):
                return request(*arguments)
            time.sleep(0.5)
        return request(*arguments)

    return call_with_retries


class Updater(Process):
    """A `renown run` subprocess."""

    def is_ready(self) -> bool:
        return "updating" in self.output[self._log_offset :]

    def launch(self) -> None:
        self._log_offset = len(self.output)
        super().launch()

    @property
    def output(self) -> str:
        return self.log.read_text() if self.log.exists() else ""

    def wait_for_failure(self) -> str:
        """Wait for the updater to exit with code 1, and return the last line of its log."""
        assert self.child.wait(90) == 1, self.output
        return self.output.splitlines()[-1]


class Market:
    """Topics, a consumer group and updaters for one test.

    It uses librdkafka, which shares no code with the updater's Kafka client.
    """

    def __init__(
        self, kafka: str, store: str, directory: Path, partitions: int = 3, **config
    ) -> None:
        self.kafka = kafka
        self.store = store
        self.directory = directory
        self.group = f"m{uuid.uuid4().hex[:10]}"
        self.topic = f"{self.group}.tasks"
        self.changes_topic = f"{self.group}.changes"
        self.dead_letter_topic = f"{self.group}.dead-letters"
        self.client_settings = {
            "bootstrap.servers": kafka,
            "log_level": 0,
            "reconnect.backoff.max.ms": 500,
        }
        self.admin = AdminClient(self.client_settings)
        self.topics = [self.topic]
        self.updaters: list[Updater] = []
        self._producers: dict[str, Producer] = {}
        self._offset_consumer = Consumer(self.client_settings | {"group.id": self.group})
        self.create_topic(self.topic, partitions, **config)
        self.create_topic(self.changes_topic, partitions, retention_ms=-1)

    def create_topic(self, name: str, partitions: int, **config: object) -> None:
        """Create the topic `name` with `partitions`. Keys of `config` have `_` for `.`."""
        settings = {key.replace("_", "."): str(value) for key, value in config.items()}
        self.admin.create_topics([NewTopic(name, partitions, -1, config=settings)])[name].result()
        wait_until(lambda: len(self.list_partitions(name)) == partitions, f"the topic {name}")

    def launch_updater(self, *options: object, env: dict | None = None, command=RENOWN) -> Updater:
        """Launch an updater without waiting for it. `options` override the default options."""
        arguments = ["run", "--kafka", self.kafka, "--store", self.store, "--group", self.group]
        arguments += [argument for topic in self.topics for argument in ("--topic", topic)]
        arguments += ["--changes-topic", self.changes_topic]
        arguments += ["--dead-letter-topic", self.dead_letter_topic, "--session-timeout", "3"]
        directory = self.directory / f"{self.group}-updater{len(self.updaters)}"
        arguments = [*command, *arguments, *map(str, options)]
        updater = Updater(directory, arguments, build_environment(**(env or {})))
        self.updaters.append(updater)
        updater.launch()
        return updater

    def get_producer(self, **settings: object) -> Producer:
        """Return a cached producer with librdkafka `settings`, whose keys have `_` for `.`."""
        properties = {key.replace("_", "."): value for key, value in settings.items()}
        cache_key = json.dumps(properties)
        if cache_key not in self._producers:
            size_limits = {"message.max.bytes": 10**7, "queue.buffering.max.messages": 0}
            delivery_settings = {"enable.idempotence": True, "sticky.partitioning.linger.ms": 0}
            self._producers[cache_key] = Producer(
                self.client_settings | size_limits | delivery_settings | properties
            )
        return self._producers[cache_key]

    def send(self, events: Iterable, *, keyed=True, topic=None, producer=None, **options) -> None:
        """Produce `events` and wait for delivery. Each is a dict or a raw record value.

        If `keyed` is set, a dict's `worker_id` is the key. `options` go to `Producer.produce`.
        """
        producer = producer or self.get_producer()
        errors = []

        def record_error(error, _record) -> None:
            if error:
                errors.append(error)

        for event in events:
            is_dict = isinstance(event, dict)
            key = str(event["worker_id"]) if keyed and is_dict and "worker_id" in event else None
            value = json.dumps(event) if is_dict else event
            producer.produce(topic or self.topic, value, key, on_delivery=record_error, **options)
        assert producer.flush(120) == 0 and not errors, errors

    @retry_on_kafka_error
    def fetch_end_offsets(self, *topics: str) -> dict[tuple[str, int], int]:
        """Return the end offset of each partition of `topics`."""
        requests = {
            Partition(topic, partition): OffsetSpec.latest()
            for topic in topics
            for partition in self.list_partitions(topic)
        }
        futures = self.admin.list_offsets(requests)
        return {
            (key.topic, key.partition): future.result().offset for key, future in futures.items()
        }

    @retry_on_kafka_error
    def fetch_committed_offsets(self) -> dict[tuple[str, int], int]:
        """Return the group's committed offset of each input partition that has one."""
        # The admin client's own call for this can crash while the group has no coordinator.
        partitions = [
            Partition(topic, index)
            for topic in self.topics
            for index in self.list_partitions(topic)
        ]
        positions = self._offset_consumer.committed(partitions, 60)
        return {
            (position.topic, position.partition): position.offset
            for position in positions
            if position.offset >= 0
        }

    def drain(self, timeout: float = 90) -> None:
        """Wait up to `timeout` seconds for the group to commit the end of every input partition."""
        end_offsets = self.fetch_end_offsets(*self.topics)

        def is_caught_up() -> bool:
            assert any(updater.running for updater in self.updaters), self.updaters[-1].output[
                -3000:
            ]
            committed = self.fetch_committed_offsets()
            return all(
                committed.get(partition, -1) >= end for partition, end in end_offsets.items()
            )

        wait_until(is_caught_up, f"the group to reach {end_offsets}", timeout)

    def open_reader(self, topic: str) -> Reader:
        """Return a reader at the start of `topic`."""
        return Reader(self.client_settings, topic, self.list_partitions(topic))

    def read_records(self, topic: str) -> Iterable:
        """Yield every record now in `topic`, in order within each partition."""
        with closing(self.open_reader(topic)) as reader:
            yield from reader.read_to_end()

    def read_changes(self) -> list[dict]:
        """Return the parsed records of the changes topic, without tombstones."""
        values = (record.value() for record in self.read_records(self.changes_topic))
        return [json.loads(value) for value in values if value]

    def read_scores_csv(self) -> str:
        """Return the CSV output of `renown scores`, run in this process to save its start-up."""
        result = CliRunner().invoke(app, ["scores", "--store", self.store], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    @retry_on_kafka_error
    def list_partitions(self, topic: str) -> list[int]:
        """Return the partitions of `topic` that have a leader."""
        metadata = self.admin.list_topics(timeout=30).topics.get(topic)
        if not metadata:
            return []
        return [index for index, partition in metadata.partitions.items() if partition.leader >= 0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for updater in self.updaters:
            updater.kill()
        self._offset_consumer.close()
