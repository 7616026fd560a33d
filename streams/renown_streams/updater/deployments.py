"""The deployments on a Kafka cluster, as their control topics describe them.

A deployment is a store and its updaters. Its changes topic names it.
"""

import logging
import os
from collections import defaultdict
from contextlib import aclosing, suppress
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError

from renown_streams.events.subjects import DEFAULT_SUBJECT
from renown_streams.events.topic_names import CONTROL_SUFFIX
from renown_streams.ingest.id_paths import IdPaths
from renown_streams.kafka.interface import Broker, KafkaRejectedError, Partition, list_partitions
from renown_streams.updater.control_topic import IDENTITY_PREFIX, PROGRESS_PREFIX, ControlTopic
from renown_streams.updater.progress import Progress

log = logging.getLogger(__name__)


class Identity(BaseModel):
    """The settings of a store's updaters in one consumer group. The names are stored JSON keys."""

    model_config = ConfigDict(frozen=True)

    group: str
    topics: tuple[str, ...] = ()  # sorted
    location: str = ""
    subject: str = DEFAULT_SUBJECT
    id_paths: IdPaths = IdPaths()
    source_id_paths: tuple[tuple[str, IdPaths], ...] = ()  # by topic, where not `id_paths`
    dead_letter_topic: str | None = None
    profiles_topic: str | None = None
    sequence_number: int = 0  # rises with each identity that a control topic records

    @property
    def paths_by_topic(self) -> dict[str, IdPaths]:
        """The id paths on each of `topics`."""
        return dict.fromkeys(self.topics, self.id_paths) | dict(self.source_id_paths)


class Deployment(NamedTuple):
    """The contents of the control topic of `changes_topic`."""

    changes_topic: str
    progress: Progress
    recorded_identities: list[Identity]

    @staticmethod
    def from_control_topic(control: ControlTopic) -> Deployment:
        """Return the deployment that `control` described at its last refresh."""
        identities = map(Identity.model_validate, control.get_identities())
        changes_topic = control.name.removesuffix(CONTROL_SUFFIX)
        return Deployment(changes_topic, control.progress, [i for i in identities if i.topics])

    @property
    def identities(self) -> list[Identity]:
        """The latest identity of each input topic. Release 0.2 recorded only its progress."""
        ordered = sorted(self.recorded_identities, key=lambda identity: identity.sequence_number)
        if ordered:
            return list(dict.fromkeys({t: i for i in ordered for t in i.topics}.values()))
        topics = defaultdict(set)
        for progress in self.progress.inputs.values():
            topics[progress.group].add(progress.topic)
        location = normalize_location(self.progress.location)
        return [
            Identity(group=g, topics=tuple(sorted(topics[g])), location=location) for g in topics
        ]

    def get_topic_roles(self) -> dict[str, str]:
        """Return the role of each of the deployment's topics, by name."""
        roles = {self.changes_topic: "changes", self.changes_topic + CONTROL_SUFFIX: "control"}
        for identity in self.identities:
            roles |= dict.fromkeys(identity.topics, "input")
            outputs = {
                "dead-letter": identity.dead_letter_topic,
                "profiles": identity.profiles_topic,
            }
            roles |= {topic: role for role, topic in outputs.items() if topic}
        return roles

    def __str__(self) -> str:
        return f"the store {self.identities[0].location} (changes topic {self.changes_topic})"


def normalize_location(store_name: str) -> str:
    """Return `store_name`, as an absolute path if it is a file."""
    return store_name if "://" in store_name else os.path.realpath(store_name)


async def find_deployments(broker: Broker) -> list[Deployment]:
    """Return the deployments, running or stopped, whose control topics `broker` may read."""
    names = set(await broker.list_topics())
    topics = await broker.describe_topics(names & {name + CONTROL_SUFFIX for name in names})
    values: dict[str, dict[bytes, bytes]] = defaultdict(dict)
    await _read_control_values(broker, sorted(list_partitions(topics)), values)
    deployments = (_parse_deployment(name, values[name]) for name in sorted(values))
    return [deployment for deployment in deployments if deployment.identities]


async def _read_control_values(
    broker: Broker, partitions: list[Partition], values: dict[str, dict[bytes, bytes]]
) -> None:
    """Add the progress and identities in `partitions` to `values`, by topic and key.

    One forbidden topic fails a whole read, so the read is bisected to exclude it.
    """
    if not partitions:
        return
    prefixes = (PROGRESS_PREFIX.encode(), IDENTITY_PREFIX.encode())
    try:
        end = await broker.get_end_offsets(partitions)
        async with aclosing(broker.read(await broker.get_start_offsets(partitions), end)) as pages:
            async for page in pages:
                for record in page.records:
                    if record.value and (record.key or b"").startswith(prefixes):
                        values[record.topic][record.key] = record.value
    except KafkaRejectedError as error:
        if len(partitions) == 1:
            log.warning("cannot compare settings with %s: %s", partitions[0].topic, error)
            return
        await _read_control_values(broker, partitions[::2], values)
        await _read_control_values(broker, partitions[1::2], values)


def _parse_deployment(control_topic: str, values: dict[bytes, bytes]) -> Deployment:
    progress = Progress()
    identities = []
    for key, value in values.items():
        with suppress(ValidationError):  # another program's topic can have such a name
            if key.startswith(PROGRESS_PREFIX.encode()):
                progress = progress.merge(Progress.model_validate_json(value))
            else:
                identities.append(Identity.model_validate_json(value))
    changes_topic = control_topic.removesuffix(CONTROL_SUFFIX)
    return Deployment(changes_topic, progress, [i for i in identities if i.topics])
