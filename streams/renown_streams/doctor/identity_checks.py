"""Checking a store's group, topics, subject and erasures against the deployments on Kafka."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import closing
from dataclasses import replace

from renown_models.errors import RenownError
from renown_streams.doctor.findings import (
    Finding,
    build_fault,
    build_ok_finding,
    build_skipped_finding,
    build_warning,
)
from renown_streams.engine.redaction_sweep import needs_redaction_sweep
from renown_streams.engine.repair import find_unerased_hashes
from renown_streams.events.subjects import DEFAULT_SUBJECT
from renown_streams.ingest.id_paths import validate_id_paths
from renown_streams.ingest.mapping import Mapping
from renown_streams.kafka.broker import open_broker
from renown_streams.kafka.connection import Connection
from renown_streams.kafka.interface import Broker
from renown_streams.outage import OutageError
from renown_streams.store.base import Store
from renown_streams.store.connect import connect_for_reading
from renown_streams.store.metadata import StoreSeed
from renown_streams.store.redaction_store import read_redactions
from renown_streams.store.shard_metadata import read_shards
from renown_streams.updater.control_topic import ControlTopic
from renown_streams.updater.deployments import Deployment
from renown_streams.updater.identity import IdentityCheck
from renown_streams.updater.options import UpdaterOptions
from renown_streams.updater.sharing_rules import IdentityConflictError, find_readers


def check_subject(location: str, seed: StoreSeed, mapping: Mapping) -> tuple[list[Finding], str]:
    """Check `seed` and `mapping` against the store at `location`. Also return its subject."""
    subject = seed.subject or DEFAULT_SUBJECT
    try:
        with closing(connect_for_reading(location)) as store:
            shards = read_shards(store)
    except RenownError:  # `check_store` reports it
        return [], subject
    subject = shards[0].subject if shards[0].model_id else subject
    try:
        seed.validate_subject(store, shards)
        validate_id_paths(mapping, subject)
    except RenownError as error:
        return [build_fault("identity", str(error), "check --subject and the id fields")], subject
    return [], subject


async def check_identity(options: UpdaterOptions, *, has_group: bool) -> list[Finding]:
    """Check an updater's `options`. Unless `has_group`, the group is the one that the store has."""
    try:
        with closing(connect_for_reading(options.store)) as store:
            async with open_broker(Connection(options.kafka)) as broker:
                findings = _generate_findings(options, has_group, store, broker)
                return [finding async for finding in findings]
    except (OutageError, OSError) as error:
        return [build_skipped_finding("identity", str(error))]
    except RenownError as error:
        return [build_fault("identity", str(error), "check --store and --changes-topic")]


async def _generate_findings(
    options: UpdaterOptions, has_group: bool, store: Store, broker: Broker
) -> AsyncIterator[Finding]:
    control = ControlTopic(broker, options.changes_topic)
    await control.refresh()
    readers = find_readers([Deployment.from_control_topic(control)], options.topics)
    if readers and not has_group:
        options = replace(options, group=readers[0][1].group)
    check = IdentityCheck(options, store, broker, control)
    try:
        identity = await check.validate(timeout=0)
        await check.validate_exclusive_group()
    except IdentityConflictError as error:
        yield build_fault("identity", error.problem, error.remedy)
    else:
        detail = f"the subject {identity.subject}, the group {identity.group} and the topics"
        yield build_ok_finding("identity", f"{detail} conflict with no other store")
    shard = (await asyncio.to_thread(read_shards, store))[0]
    if shard.changes_topic not in ("", options.changes_topic):
        detail = f"the store last published to {shard.changes_topic}, not {options.changes_topic}"
        yield build_warning("identity", detail, "check --changes-topic")
        control = ControlTopic(broker, shard.changes_topic)
        await control.refresh()
    if shard.model_id:
        yield await _check_erasures(store, control)


async def _check_erasures(store: Store, control: ControlTopic) -> Finding:
    hashes = list(control.erased_hashes)
    missing = await asyncio.to_thread(find_unerased_hashes, store, hashes)
    shards = await asyncio.to_thread(read_shards, store)
    redactions = await asyncio.to_thread(read_redactions, store, shards)
    total_count = len(hashes) + len(control.redaction_keys)
    if missing_count := len(missing) + len(control.redaction_keys - redactions.keys):
        detail = f"the store lacks {missing_count} of the {total_count} erasures in {control.name}"
        return build_fault("erasures", detail, "start `renown run`, which applies them again")
    if needs_redaction_sweep(shards):
        detail = "an erased employer or text is not yet removed from every ledger"
        return build_fault("erasures", detail, "let `renown run` finish, or erase it again")
    return build_ok_finding("erasures", f"the store has all {total_count} in {control.name}")
