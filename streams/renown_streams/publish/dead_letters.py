"""A dead letter is the rejected record, with headers that give its origin and the reason."""

import logging
from collections.abc import Sequence

from renown_streams.events.headers import (
    OFFSET,
    OMITTED,
    PARTITION,
    REASON,
    TIMESTAMP,
    TOPIC,
    ErrorHeaders,
)
from renown_streams.events.rejections import Rejection
from renown_streams.kafka.interface import (
    Broker,
    OmittedValue,
    OutgoingRecord,
    Record,
    RecordTooLargeError,
)

log = logging.getLogger(__name__)


def build_dead_letter(
    topic: str, partition: int, record: Record, reason: Rejection
) -> OutgoingRecord:
    """Build the dead letter of `record` from `topic` and `partition`, rejected for `reason`."""
    origin = {TOPIC: topic, PARTITION: partition, OFFSET: record.offset}
    error_fields = origin | {TIMESTAMP: record.timestamp or -1, REASON: reason}
    headers = [
        *record.headers,
        *((name, str(value).encode()) for name, value in error_fields.items()),
    ]
    return OutgoingRecord(record.key, record.value, headers)


async def send_dead_letters(broker: Broker, topic: str, letters: Sequence[OutgoingRecord]) -> None:
    """Send `letters` to `topic` on `broker`. One that is too large is sent as its headers only."""
    oversized = [letter for letter in letters if isinstance(letter.value, OmittedValue)]
    complete = [letter for letter in letters if not isinstance(letter.value, OmittedValue)]
    if complete:
        oversized += [complete[index] for index in await broker.send_records(topic, complete)]
    stubs = []
    for _, value, headers in oversized:
        size = value.record_size if isinstance(value, OmittedValue) else len(value or b"")
        error_headers = headers[-len(ErrorHeaders.__annotations__) :]
        stubs.append(OutgoingRecord(None, None, [*error_headers, (OMITTED, b"%d" % size)]))
        location = "{} partition {} offset {}".format(*(text.decode() for _, text in error_headers))
        log.warning(
            "the record at %s is too large for %s, so only its location is sent", location, topic
        )
    if stubs and await broker.send_records(topic, stubs):
        raise RecordTooLargeError(
            f"the topic {topic} accepts no record: raise its max.message.bytes"
        )
