"""The updater's configuration."""

from dataclasses import dataclass

from renown_models.errors import RenownError
from renown_streams.events import topic_names
from renown_streams.ingest.mapping import PLAIN, Mapping
from renown_streams.store.metadata import StoreSeed


@dataclass(frozen=True)
class UpdaterOptions:
    """The options of `renown run`. `seed` holds `--model` and the scales."""

    kafka: str
    store: str
    seed: StoreSeed
    topics: tuple[str, ...] = (topic_names.INPUT_TOPIC,)
    changes_topic: str = topic_names.CHANGES_TOPIC
    dead_letter_topic: str = topic_names.DEAD_LETTER_TOPIC
    profiles_topic: str | None = None
    group: str = topic_names.GROUP
    mapping: Mapping = PLAIN
    accept_loss: bool = False
    loss_id: str | None = None
    max_refused: float = 0.95
    session_timeout: float = 10.0
    metrics: str | None = None

    def __post_init__(self) -> None:
        control_topic = self.changes_topic + topic_names.CONTROL_SUFFIX
        outputs = [self.changes_topic, control_topic, self.dead_letter_topic]
        outputs += [self.profiles_topic] if self.profiles_topic else []
        if len({*self.topics, *outputs}) < len({*self.topics}) + len(outputs):
            raise RenownError(
                "the input, changes, control, dead-letter and profiles topics must all differ"
            )
        if self.loss_id and not self.accept_loss:
            raise RenownError("--loss-id requires --accept-loss")
