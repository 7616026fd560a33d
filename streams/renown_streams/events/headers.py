"""Kafka headers of dead letters, redriven records and canonical events."""

from typing import Annotated, TypedDict

from pydantic import Field

from renown_streams.events.subjects import DEFAULT_SUBJECT

ErrorHeaders = TypedDict(
    "ErrorHeaders",
    {
        "renown.error.topic": Annotated[str, Field(description="Where the record was.")],
        "renown.error.partition": Annotated[str, Field(description="Its partition.")],
        "renown.error.offset": Annotated[str, Field(description="Its offset.")],
        "renown.error.timestamp": Annotated[str, Field(description="Its own, in milliseconds.")],
        "renown.error.reason": Annotated[str, Field(description="Why it was refused.")],
    },
)

TOPIC, PARTITION, OFFSET, TIMESTAMP, REASON = ErrorHeaders.__annotations__

# On a dead letter that has only these headers, because the record was too large for the topic.
OMITTED = "renown.error.omitted"
# On a redriven record. Its rejection is no evidence against the updater's settings.
REDRIVEN = ("renown.redriven", b"1")
# On a redriven record: the timestamp and the offset of its first appearance, with a space between.
FIRST_POSITION = "renown.first-position"

# Marks a record as a canonical event, to which no mapping applies.
CANONICAL_HEADERS = (("renown.canonical", b"1"),)
# Restricts a record to the stores of one subject. A canonical event without it is for workers.
SUBJECT = "renown.subject"


def build_canonical_headers(subject: str) -> tuple[tuple[str, bytes], ...]:
    """Return the headers of a canonical event for the stores of `subject`."""
    if subject == DEFAULT_SUBJECT:
        return CANONICAL_HEADERS
    return (*CANONICAL_HEADERS, (SUBJECT, subject.encode()))
