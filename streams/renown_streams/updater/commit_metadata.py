"""Migration of the progress that Renown 0.1 kept in its consumer group's commit metadata."""

from pydantic import BaseModel, ValidationError

from renown_models.errors import RenownError
from renown_streams.kafka.interface import Broker
from renown_streams.updater.progress import InputProgress, Progress, build_input_key


class _StoreState(BaseModel):
    epoch: int
    model: str
    generation: int
    backfills: dict[str, str]


class CommitMetadata(BaseModel):
    """The format 1 metadata of one partition's offset. The field names are stored JSON keys."""

    topic_id: str
    origin: int
    memory: _StoreState

    @staticmethod
    def parse(metadata: str) -> CommitMetadata | None:
        """Parse `metadata`. Return None if another program, such as a reset tool, wrote it."""
        if not metadata.startswith('{"renown":'):
            return None
        try:
            return CommitMetadata.model_validate_json(metadata)
        except ValidationError:
            raise RenownError(
                "the consumer group's commit metadata has an unknown format"
            ) from None


async def read_commit_metadata(broker: Broker, group: str) -> tuple[Progress, dict[str, str]]:
    """Return the progress and serialized backfills in the commit metadata of `group`, if any."""
    inputs = {}
    states = []
    for partition, (offset, metadata) in (await broker.get_committed_offsets(group)).items():
        if parsed := CommitMetadata.parse(metadata):
            key = build_input_key(parsed.topic_id, partition)
            inputs[key] = InputProgress(*partition, group, parsed.origin, offset, offset, offset)
            states.append(parsed.memory)
    if not states:
        return Progress(), {}
    latest = max(states, key=lambda state: (state.epoch, state.generation))
    backfills: dict[str, str] = {}
    for state in states:
        if state.epoch == latest.epoch:
            backfills |= state.backfills
    return Progress(**latest.model_dump(exclude={"backfills"}), inputs=inputs), backfills
