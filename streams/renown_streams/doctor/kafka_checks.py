"""Checking the broker, the topics and a sample of their records."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import NamedTuple

from renown_models.errors import RenownError
from renown_models.scale import RatingScales
from renown_streams.doctor.findings import (
    Finding,
    build_fault,
    build_ok_finding,
    build_skipped_finding,
    build_warning,
)
from renown_streams.doctor.record_checks import RecordChecker
from renown_streams.doctor.topic_checks import SAFE_SETTINGS, Role, TopicState, format_settings
from renown_streams.events.topic_names import CONTROL_SUFFIX
from renown_streams.ingest.mapping import Mapping
from renown_streams.kafka.broker import KafkaBroker, open_broker
from renown_streams.kafka.connection import Connection
from renown_streams.kafka.interface import (
    Broker,
    KafkaRejectedError,
    KafkaUnavailableError,
    Record,
    Topic,
)
from renown_streams.kafka.retained_records import get_retained_range

SAMPLE_SIZE = 500
MAX_SAMPLE_BYTES = 16 * 1024 * 1024


class TopicNames(NamedTuple):
    inputs: list[str]
    changes: str
    dead_letters: str
    profiles: str | None
    group: str

    @property
    def roles(self) -> list[tuple[str, Role]]:
        return [
            *((name, Role.INPUT) for name in dict.fromkeys(self.inputs)),
            (self.changes, Role.CHANGES),
            (self.changes + CONTROL_SUFFIX, Role.CONTROL),
            (self.dead_letters, Role.DEAD_LETTERS),
            *([(self.profiles, Role.PROFILES)] if self.profiles else []),
        ]

    @property
    def are_distinct(self) -> bool:
        return len(dict(self.roles)) == len(self.roles)


async def check_kafka(
    servers: str, topics: TopicNames, scales: RatingScales | None, mapping: Mapping, subject: str
) -> list[Finding]:
    """Check the broker at `servers` and its `topics`.

    Recent input records are decoded for `subject`, with `mapping` and the rating `scales`.
    """
    findings = []
    try:
        async for finding in _generate_findings(
            Connection(servers), topics, scales, mapping, subject
        ):
            findings.append(finding)
    except (RenownError, OSError) as error:
        remedy = "start the broker, or correct --kafka and the RENOWN_KAFKA_* variables"
        findings.append(build_fault("broker", str(error), remedy))
    return findings


async def _generate_findings(
    connection: Connection,
    topics: TopicNames,
    scales: RatingScales | None,
    mapping: Mapping,
    subject: str,
) -> AsyncIterator[Finding]:
    async with open_broker(connection) as broker:
        yield build_ok_finding("broker", f"Kafka at {connection.servers} is reachable")
        yield await _check_coordinator(broker, topics.group)
        names = {name for name, _ in topics.roles}
        if not topics.are_distinct:
            yield build_fault("topics", "one topic has two roles", "give each role its own topic")
        existing = await broker.describe_topics(names)
        for name, role in topics.roles:
            for finding in await _check_topic(broker, connection, name, role, existing.get(name)):
                yield finding
        checker = scales and RecordChecker(scales, mapping, subject)
        for name in filter(existing.__contains__, dict.fromkeys(topics.inputs)):
            if not checker:
                yield build_skipped_finding(
                    "records", f"records on {name} cannot be read without --scale"
                )
                continue
            records = await _read_sample(broker, name)
            for finding in checker.check_topic(name, records):
                yield finding
        for finding in checker.check_ids() if checker else ():
            yield finding


async def _check_coordinator(broker: KafkaBroker, group: str) -> Finding:
    try:
        await broker.cluster.find_coordinator(group)
    except KafkaRejectedError as error:
        return build_fault("group", str(error), f"grant Read on the group {group}")
    except KafkaUnavailableError as error:
        return build_fault(
            "group", str(error), "correct the brokers: no updater can read until then"
        )
    return build_ok_finding("group", f"the group {group} has a coordinator")


async def _check_topic(
    broker: KafkaBroker, connection: Connection, name: str, role: Role, topic: Topic | None
) -> list[Finding]:
    if not topic:
        settings = format_settings(SAFE_SETTINGS[role])
        remedy = f"check the name; create it with {settings} if `renown run` may not create topics"
        return [build_warning("topics", f"{name} is missing", remedy)]
    if role is Role.INPUT and not int(topic.id, 16):
        remedy = "set inter.broker.protocol.version to 2.8 or later"
        return [build_fault("topics", f"the broker reports no id for {name}", remedy)]
    state = TopicState(
        connection.servers,
        name,
        role,
        topic.partition_count,
        await broker.cluster.get_topic_settings(name),
        await broker.cluster.get_replication(name),
    )
    if "cleanup.policy" not in state.settings:
        detail = f"{name} exists, but its retention cannot be checked"
        return [build_warning("topics", detail, "grant DescribeConfigs on it")]
    return list(state.check())


async def _read_sample(broker: Broker, topic: str) -> list[Record]:
    """Return about `SAMPLE_SIZE` recent records of `topic`, or fewer if they are large."""
    records: list[Record] = []
    size = 0
    pages = broker.read(*await get_retained_range(broker, [topic], SAMPLE_SIZE))
    async with aclosing(pages):
        async for page in pages:
            records += page.records
            size += sum(map(_measure_record, page.records))
            if size >= MAX_SAMPLE_BYTES:
                break
    return records


def _measure_record(record: Record) -> int:
    parts = (record.key, record.value, *(part for header in record.headers for part in header))
    return sum(len(part or b"") for part in parts)
