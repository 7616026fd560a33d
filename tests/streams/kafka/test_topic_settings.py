"""The topics that Renown creates keep their data, and `doctor` mends those that do not."""

import asyncio
import json
import shlex
from itertools import pairwise

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource
from typer.testing import CliRunner

from renown_streams.cli.main import app
from renown_streams.doctor.topic_checks import Role, TopicState
from renown_streams.kafka.broker import open_broker
from renown_streams.kafka.cluster import Replication
from renown_streams.kafka.connection import Connection
from renown_streams.kafka.interface import KafkaUnavailableError, OutgoingRecord
from renown_streams.kafka.topic_settings import DAY_MS
from scripts.harness.servers import Kafka, wait_until
from tests.streams.updater.helpers import SCALE_OPTIONS, start_updater

BROKER_DEFAULTS = {"cleanup.policy": "delete", "retention.ms": str(7 * DAY_MS)}


def check_topics(market, *options):
    """Return the exit code of `renown doctor`, and its findings on topics."""
    arguments = ["doctor", "--json", "--kafka", market.kafka, "--store", market.store]
    arguments += ["--topic", market.topic, "--changes-topic", market.changes_topic]
    arguments += ["--dead-letter-topic", market.dead_letter_topic, *SCALE_OPTIONS, *options]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    findings = json.loads(result.stdout)["findings"]
    return result.exit_code, [finding for finding in findings if finding["check"] == "topics"]


def get_setting(market, topic, key):
    resource = ConfigResource("topic", topic)
    return market.admin.describe_configs([resource])[resource].result()[key].value


def test_the_topics_that_run_creates_outlast_the_default_retention(market):
    market.topic = f"{market.group}.new-tasks"
    market.topics = [market.topic]
    market.changes_topic = f"{market.group}.new-changes"
    start_updater(market)
    assert get_setting(market, market.changes_topic, "cleanup.policy") == "compact"
    assert int(get_setting(market, market.changes_topic, "min.compaction.lag.ms")) == 7 * DAY_MS
    for topic in (market.topic, market.dead_letter_topic):
        assert int(get_setting(market, topic, "retention.ms")) == 365 * DAY_MS
    exit_code, findings = check_topics(market)
    assert exit_code == 0 and [finding["verdict"] for finding in findings] == ["ok"] * 4
    assert "deletes records after 365 days" in findings[0]["detail"]


def test_doctor_fails_on_default_retention_until_its_commands_are_run(market):
    market.changes_topic = f"{market.group}.old-changes"
    for topic in (market.changes_topic, market.dead_letter_topic):
        market.create_topic(topic, 1)
    exit_code, findings = check_topics(market)
    faults = [finding for finding in findings if finding["verdict"] == "fault"]
    assert exit_code == 1 and len(faults) == 2
    for fault in faults:
        assert "deletes records after 7 days" in fault["detail"]
        arguments = shlex.split(fault["remedy"].split("kafka-configs.sh")[1])
        options = dict(pairwise(arguments))
        entries = [
            ConfigEntry(*setting.split("="), incremental_operation=AlterConfigOpType.SET)
            for setting in options["--add-config"].split(",")
        ]
        resource = ConfigResource("topic", options["--entity-name"], incremental_configs=entries)
        market.admin.incremental_alter_configs([resource])[resource].result()
    wait_until(lambda: check_topics(market)[0] == 0, "the new settings", 10)


def test_doctor_checks_min_insync_replicas_and_the_profiles_topic(market):
    profiles_topic = f"{market.group}.profiles"
    market.create_topic(profiles_topic, 1, cleanup_policy="compact", min_insync_replicas=2)
    exit_code, findings = check_topics(market, "--profiles-topic", profiles_topic)
    assert exit_code == 1 and "1 replica(s) and min.insync.replicas=2" in findings[-1]["detail"]


@pytest.mark.parametrize(
    ("role", "settings", "replication", "verdicts"),
    [
        (Role.INPUT, {}, (1, 1, 1), ["ok"]),
        (Role.INPUT, {"retention.ms": "3600000"}, (1, 1, 1), ["fault"]),
        (Role.INPUT, {"retention.bytes": "1000000"}, (1, 1, 1), ["warning"]),
        (Role.CHANGES, {"retention.ms": "-1"}, (1, 1, 1), ["ok"]),
        (Role.CHANGES, {"retention.ms": "-1", "retention.bytes": "9"}, (1, 1, 1), ["fault"]),
        (Role.CHANGES, {"cleanup.policy": "compact,delete"}, (1, 1, 1), ["fault"]),
        (Role.CHANGES, {"cleanup.policy": "compact"}, (1, 1, 1), ["warning"]),
        (Role.DEAD_LETTERS, {"cleanup.policy": "compact"}, (1, 1, 1), ["fault"]),
        (Role.PROFILES, {"retention.ms": "-1"}, (1, 1, 1), ["fault"]),
        (Role.INPUT, {"min.insync.replicas": "2"}, (3, 2, 2), ["ok"]),
        (Role.INPUT, {"min.insync.replicas": "2"}, (3, 1, 1), ["ok", "fault"]),
        (Role.INPUT, {"min.insync.replicas": "1"}, (3, 3, 3), ["ok", "warning"]),
        (Role.INPUT, {}, (1, 1, 3), ["ok", "warning"]),
    ],
)
def test_each_role_has_its_own_safe_settings(role, settings, replication, verdicts):
    state = TopicState(
        "host:1", "t", role, 1, BROKER_DEFAULTS | settings, Replication(*replication)
    )
    assert [finding.verdict for finding in state.check()] == verdicts


def test_a_send_does_not_create_a_topic_with_the_brokers_defaults(market, monkeypatch):
    monkeypatch.setattr("renown_streams.kafka.connection.REQUEST_TIMEOUT_MS", 1000)

    async def send_record():
        async with open_broker(Connection(market.kafka)) as broker:
            await broker.send_records(market.dead_letter_topic, [OutgoingRecord(None, b"{", [])])

    with pytest.raises(KafkaUnavailableError, match="UnknownTopic"):
        asyncio.run(send_record())
    assert market.dead_letter_topic not in market.admin.list_topics(timeout=30).topics


def test_topics_get_the_default_replication_while_a_broker_is_down(tmp_path):
    async def create_topic(address):
        async with open_broker(Connection(address)) as broker:
            while (await broker.cluster.get_replication("created")).broker_count > 1:
                await asyncio.sleep(0.1)
        async with open_broker(Connection(address)) as broker:
            await broker.ensure_topic("created", 2)
            return await broker.cluster.get_replication("created")

    settings = {"default.replication.factor": 2}
    with Kafka(tmp_path / "first", settings) as first:
        with Kafka(tmp_path / "second", settings, controller=first) as second:
            second.stop()
        assert asyncio.run(create_topic(first.address)) == Replication(2, 1, 1)
