"""Checking an updater's group, topics and subject against every deployment, and recording them.

This runs before the updater writes to the store or joins its group, so a refused updater disturbs
no other.
"""

import asyncio
import logging
from dataclasses import dataclass

from renown_models.errors import RenownError
from renown_streams.events.subjects import DEFAULT_SUBJECT
from renown_streams.ingest.id_paths import IdPaths, get_paths_by_topic, validate_id_paths
from renown_streams.kafka.interface import Broker
from renown_streams.store.base import Store
from renown_streams.store.shard_metadata import (
    ShardMetadata,
    has_server_changed,
    has_store_id,
    read_shards,
)
from renown_streams.updater.control_topic import ControlTopic
from renown_streams.updater.deployments import (
    Deployment,
    Identity,
    find_deployments,
    normalize_location,
)
from renown_streams.updater.options import UpdaterOptions
from renown_streams.updater.sharing_rules import (
    IdentityConflictError,
    find_readers,
    validate_group,
    validate_output_topic,
    validate_scored_party,
)

log = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.5


class _GroupInUseError(IdentityConflictError):
    """A conflict that ends when the members of a group stop."""


@dataclass
class IdentityCheck:
    """The check of an updater with `options`, on `store` and the topic `control` of `broker`."""

    options: UpdaterOptions
    store: Store
    broker: Broker
    control: ControlTopic

    async def validate(self, timeout: float | None = None) -> Identity:
        """Return the updater's identity, or raise if it conflicts. Nothing is written.

        A killed updater stays in its group for a session timeout, and a new one records its store
        only after it has joined. So a conflict with a group's members must last `timeout` seconds,
        by default two session timeouts.
        """
        loop = asyncio.get_running_loop()
        deadline = loop.time() + (2 * self.options.session_timeout if timeout is None else timeout)
        has_logged = False
        while True:
            try:
                return await self._validate_once()
            except _GroupInUseError as error:
                if loop.time() >= deadline:
                    raise
                if not has_logged:
                    log.warning("waiting, as %s", error.problem)
                    has_logged = True
                await asyncio.sleep(POLL_INTERVAL_SECONDS)

    async def record(self, identity: Identity) -> None:
        """Record the validated `identity` in the control topic, which must exist.

        Of two stores that start at once with conflicting settings, at least one then sees the
        other, withdraws its identity and raises.
        """
        own = Deployment.from_control_topic(self.control)
        if _is_recorded(identity, own):
            return
        shards = await asyncio.to_thread(read_shards, self.store)
        if shards[0].changes_topic not in ("", own.changes_topic):
            log.warning("%s will receive no more changes of this store", shards[0].changes_topic)
        previous = {i.group: i for i in own.recorded_identities}
        last_number = max((i.sequence_number for i in previous.values()), default=0)
        record = identity.model_dump(mode="json") | {"sequence_number": last_number + 1}
        await self.control.record_identity(identity.group, record)
        try:
            self._validate_against(await find_deployments(self.broker), identity, own, shards)
        except IdentityConflictError:
            withdrawn = previous.get(identity.group, Identity(group=identity.group))
            await self.control.record_identity(identity.group, withdrawn.model_dump(mode="json"))
            raise

    async def validate_exclusive_group(self) -> None:
        """Raise if another store uses the group, as one of release 0.2 may begin to at any time."""
        shards = await asyncio.to_thread(read_shards, self.store)
        others = self._select_others(await find_deployments(self.broker), shards)
        validate_group(others, self.options.group)

    async def _validate_once(self) -> Identity:
        await self.control.refresh()
        own = Deployment.from_control_topic(self.control)
        shards = await asyncio.to_thread(read_shards, self.store)
        identity = self._build_identity(own, shards)
        self.options.seed.validate_subject(self.store, shards)
        self._validate_subject(identity, own)
        previous_topic = shards[0].changes_topic or own.changes_topic
        if not _is_recorded(identity, own) or previous_topic != own.changes_topic:
            deployments = await find_deployments(self.broker)
            self._validate_against(deployments, identity, own, shards)
            for deployment in deployments:
                if deployment.changes_topic != own.changes_topic and self._is_own(
                    deployment, shards
                ):
                    await self._require_stopped(
                        deployment,
                        f"the running updaters of this store publish to {deployment.changes_topic}",
                        "give that as --changes-topic, or stop them first",
                    )
        # The first updater of a store writes the changes topic's name before its progress.
        is_starting = not own.progress.store or shards[0].changes_topic == own.changes_topic
        if own.identities and not ((is_starting and self._is_at(own)) or self._is_own(own, shards)):
            await self._require_stopped(
                own,
                f"the running updaters of {own} publish to {own.changes_topic}",
                "give this store its own --changes-topic and --group, or stop them to replace it",
            )
        if own.recorded_identities or not shards[0].has_checkpoints:
            await self._validate_members(identity, own)
        return identity

    def _build_identity(self, own: Deployment, shards: list[ShardMetadata]) -> Identity:
        """Without `--subject`, an emptied store has the subject that was recorded for it."""
        options = self.options
        location = normalize_location(self.store.name)
        known_subjects = [shard.subject for shard in shards if shard.model_id]
        known_subjects += [other.subject for other in own.identities if other.location == location]
        id_paths = IdPaths.from_mapping(options.mapping)
        paths_by_topic = get_paths_by_topic(options.mapping, sorted(options.topics))
        return Identity(
            group=options.group,
            topics=tuple(sorted(set(options.topics))),
            location=location,
            subject=options.seed.subject or next(iter(known_subjects), DEFAULT_SUBJECT),
            id_paths=id_paths,
            source_id_paths=tuple(item for item in paths_by_topic.items() if item[1] != id_paths),
            dead_letter_topic=options.dead_letter_topic,
            profiles_topic=options.profiles_topic,
        )

    def _validate_subject(self, identity: Identity, own: Deployment) -> None:
        validate_id_paths(self.options.mapping, identity.subject)
        for other in own.identities:
            if other.subject != identity.subject:
                raise IdentityConflictError(
                    f"{own} has the subject {other.subject!r}, and this one {identity.subject!r}",
                    "correct --subject, or give this store its own --changes-topic and --group",
                )

    def _validate_against(
        self,
        deployments: list[Deployment],
        identity: Identity,
        own: Deployment,
        shards: list[ShardMetadata],
    ) -> None:
        """Apply the sharing rules. What `own` has already recorded stays its own."""
        others = self._select_others(deployments, shards)
        if not any(i.group == identity.group and i.sequence_number for i in own.identities):
            validate_group(others, identity.group)
        outputs = {
            "changes": own.changes_topic,
            "dead-letter": identity.dead_letter_topic,
            "profiles": identity.profiles_topic,
        }
        own_roles = own.get_topic_roles() if own.identities else {}
        for role, topic in outputs.items():
            if topic and own_roles.get(topic) != role:
                validate_output_topic([own, *others], topic, role, own.changes_topic)
        # A producer can rename a field, so a store that has read the topics may change its path.
        is_new_reader = not find_readers([own], identity.topics)
        validate_scored_party(
            [own, *others] if shards[0].has_checkpoints or not self._is_at(own) else others,
            identity.paths_by_topic,
            identity.subject,
            requires_equal_paths=is_new_reader and not shards[0].has_checkpoints,
        )

    def _select_others(
        self, deployments: list[Deployment], shards: list[ShardMetadata]
    ) -> list[Deployment]:
        return [
            deployment
            for deployment in deployments
            if deployment.changes_topic != self.options.changes_topic
            and not self._is_own(deployment, shards)
        ]

    def _is_own(self, deployment: Deployment, shards: list[ShardMetadata]) -> bool:
        """Return whether `deployment` has this store, by any of its URLs, and not a copy of it."""
        is_same_server = (
            bool(shards[0].server_id)
            and not has_server_changed(shards)
            and shards[0].changes_topic == deployment.changes_topic
        )
        return has_store_id(shards, deployment.progress.store) and (
            is_same_server or self._is_at(deployment)
        )

    def _is_at(self, deployment: Deployment) -> bool:
        location = normalize_location(self.store.name)
        return any(identity.location == location for identity in deployment.identities)

    async def _validate_members(self, identity: Identity, own: Deployment) -> None:
        """Raise if the group of `identity` has members, unless `own` has it with equal topics."""
        group = identity.group
        topics = {other.group: other.topics for other in own.recorded_identities or own.identities}
        if topics.get(group) == identity.topics or not await self.broker.count_group_members(group):
            return
        if group not in topics:
            raise _GroupInUseError(
                f"the consumer group {group!r} has members that are not this store's updaters",
                "give this store another --group",
            )
        raise _GroupInUseError(
            f"the running updaters of the consumer group {group!r} read {', '.join(topics[group])}",
            "give the same --topic options and sources, or stop them first",
        )

    async def _require_stopped(self, deployment: Deployment, problem: str, remedy: str) -> None:
        for identity in deployment.identities:
            if await self.broker.count_group_members(identity.group):
                raise _GroupInUseError(problem, remedy)


def raise_if_superseded(
    options: UpdaterOptions,
    control: ControlTopic,
    previous_shard: ShardMetadata,
    shard: ShardMetadata,
) -> None:
    """Raise if an updater with other `options` has started since `previous_shard` was read.

    It passes its own check if this one was frozen, or had not yet joined its group. `shard` is the
    store's current first shard, and `control` its control topic.
    """
    is_later = shard.store_id == previous_shard.store_id and (
        shard.commit_count >= previous_shard.commit_count
    )
    if is_later and shard.changes_topic != options.changes_topic:
        raise RenownError(
            f"another updater of this store now publishes to {shard.changes_topic}: give all of "
            "them the same --changes-topic"
        )
    for identity in Deployment.from_control_topic(control).recorded_identities:
        if identity.group == options.group and set(identity.topics) != set(options.topics):
            raise RenownError(
                f"the consumer group {options.group!r} now reads {', '.join(identity.topics)}: "
                "give all of its updaters the same --topic options and sources"
            )


def _is_recorded(identity: Identity, deployment: Deployment) -> bool:
    return any(
        other.model_copy(update={"sequence_number": 0}) == identity
        for other in deployment.identities
        if other.sequence_number
    )
