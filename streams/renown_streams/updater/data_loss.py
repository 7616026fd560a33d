"""Data that the store lacks and Kafka cannot supply: detecting, reporting and accepting it."""

import hashlib
import logging
from collections.abc import Iterator
from typing import NamedTuple

from renown_models.errors import RenownError
from renown_streams.engine.backfills import Backfill
from renown_streams.store.shard_metadata import (
    ACCEPTED_LOSS_PREFIX,
    FINGERPRINT_PREFIX,
    ShardMetadata,
    get_backfills,
)
from renown_streams.updater.control_topic import ControlTopic
from renown_streams.updater.fingerprints import Fingerprint
from renown_streams.updater.options import UpdaterOptions
from renown_streams.updater.progress import InputProgress, Progress

log = logging.getLogger(__name__)


class DataLostError(RenownError):
    """The store lacks data that re-reading Kafka cannot restore."""


class Loss(NamedTuple):
    """One loss. Writing `value` to the metadata `key` accepts it. Stored as a JSON array."""

    description: str
    key: str
    value: str
    start: int = 0
    end: int = 0

    def is_within(self, other: Loss) -> bool:
        """Return whether accepting `other` also covers this loss."""
        return self.key == other.key and other.start <= self.start and self.end <= other.end


class OffsetRange(NamedTuple):
    start: int
    end: int


class RereadCounts(NamedTuple):
    """The records left in a range, and its offsets that had none when the store read them."""

    record_count: int
    gap_count: int


def find_lost_backfills(expected: dict[str, str], shards: list[ShardMetadata]) -> Iterator[Loss]:
    """Yield the `expected` backfills that `shards` lack and that no later one supersedes."""
    stored = get_backfills(shards)
    missing = {key: Backfill.parse(value) for key, value in expected.items() if key not in stored}
    if not missing:
        return
    # The control topic's record of a log may know of earlier logs that this store never had.
    present = [Backfill.parse(v) for key in stored for v in {stored[key], expected.get(key)} if v]
    for key, backfill in sorted(missing.items(), key=lambda item: item[1].at):
        later = [other for other in missing.values() if other.at > backfill.at]
        if any(other.supersedes(key, backfill) for other in present + later):
            continue
        if backfill.name.startswith("renown "):
            text = f"what `{backfill.name}` did at {backfill.at:%Y-%m-%dT%H:%M:%SZ}: run it again"
        else:
            text = f"the backfill of {backfill}: run `renown replay` on it again"
        yield Loss(text, key, expected[key])


def find_resume_offset(key: str, recorded: InputProgress, shards: list[ShardMetadata]) -> int:
    """Return the first offset of the input `key` that `shards` neither have nor accept as lost.

    A shard with no checkpoint starts from the origin in `recorded`.
    """
    return min(
        max(shard.get_checkpoint(key, recorded.origin), shard.get_accepted_offset(key))
        for shard in shards
    )


def find_reread_range(recorded: InputProgress, start: int, retained: OffsetRange) -> OffsetRange:
    """Return the `retained` offsets from `start` that the store had once, as in `recorded`."""
    return OffsetRange(max(start, retained.start), min(recorded.max_checkpoint, retained.end))


def count_gaps(key: str, recorded: Progress, shards: list[ShardMetadata]) -> int:
    """Return how many offsets of the input `key` that `shards` have lost never had a record.

    Such offsets are those of transaction markers and aborted records.
    """
    stored = min(shard.get_integer(FINGERPRINT_PREFIX + key) for shard in shards)
    first, last = map(Fingerprint.decode, (stored, recorded.fingerprints.get(key, 0)))
    return max(last.gap_count - first.gap_count, 0)


def find_lost_records(
    key: str,
    recorded: InputProgress,
    start: int,
    retained: OffsetRange | None,
    counts: RereadCounts | None,
    *,
    is_truncated: bool,
) -> list[Loss]:
    """Return the lost offset ranges of one input partition.

    Args:
        key: The partition's input key.
        recorded: Its progress in the control topic.
        start: The result of `find_resume_offset`.
        retained: The offsets that Kafka has, or None if the topic is deleted or not subscribed.
        counts: The counts of `find_reread_range`, if the topic is compacted.
        is_truncated: Whether the partition has lost its tail, and continues under a later key.
    """
    remedy = "`renown replay` a log of that time"
    if is_truncated:
        ranges = [(start, recorded.max_checkpoint, "the last of which the brokers have lost")]
    elif recorded.is_deleted:
        ranges = [(start, recorded.end, "whose topic was deleted")]
    elif retained is None:
        remedy = "add it as a --topic"
        ranges = [(start, recorded.max_checkpoint, "which this updater does not read")]
    else:
        ranges = [(start, retained.start, "which Kafka has deleted")]
        reread = find_reread_range(recorded, start, retained)
        if counts and counts.record_count + counts.gap_count < reread.end - reread.start:
            ranges.append((*reread, f"of which compaction has left {counts.record_count} records"))
    partition = f"{recorded.topic} partition {recorded.partition}"
    losses = []
    for first, end, cause in ranges:
        if first < end:
            description = f"offsets {first} to {end - 1} of {partition}, {cause}: {remedy}"
            losses.append(Loss(description, ACCEPTED_LOSS_PREFIX + key, str(end), first, end))
    return losses


async def raise_unless_accepted(
    losses: list[Loss], store_name: str, epoch: int, control: ControlTopic, options: UpdaterOptions
) -> None:
    """Record `losses` in `control` and raise `DataLostError`, unless `options` accept them.

    `--accept-loss` covers only losses reported in this `epoch`, and accepting them ends the epoch.
    Without `--loss-id`, the reporting updater must not have had `--accept-loss` itself. Otherwise
    a supervisor that restarts it with the option set would accept every new loss.
    """
    descriptions = "; and ".join(loss.description for loss in losses)
    message = f"the store {store_name} is missing {descriptions}"
    for loss_id, report in control.get_loss_reports().items():
        is_selected = loss_id == options.loss_id if options.loss_id else not report["had_option"]
        reported = [Loss(*loss) for loss in report["losses"]]
        is_covered = all(any(loss.is_within(other) for other in reported) for loss in losses)
        if options.accept_loss and is_selected and report["epoch"] == epoch and is_covered:
            log.warning("continuing, although %s", message)
            return
    # The id is a stored key, so the hashed text is fixed here and not taken from `repr`.
    template = "Loss(words={!r}, fact={!r}, value={!r}, first={}, end={})"
    fields = ", ".join(template.format(*loss) for loss in losses)
    loss_id = hashlib.sha256(f"{epoch} {options.accept_loss} [{fields}]".encode()).hexdigest()[:8]
    report = {"epoch": epoch, "had_option": options.accept_loss, "losses": losses}
    await control.record_loss(loss_id, report)
    warning = " The --accept-loss that is set does not cover this." if options.accept_loss else ""
    raise DataLostError(
        f"{message}.{warning} If that cannot be done, and in any case to continue past missing "
        f"offsets, start with --accept-loss --loss-id {loss_id}"
    )
