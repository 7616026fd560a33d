"""Options that several commands share, and the objects built from them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from renown_streams.events import topic_names
from renown_streams.events.subjects import DEFAULT_SUBJECT, validate_subject

if TYPE_CHECKING:
    from renown_streams.store.metadata import StoreMetadata, StoreSeed

DEFAULT_STORE = "renown.db"
DEFAULT_TOPIC_HELP = f"from the settings file, or {topic_names.INPUT_TOPIC}"

Store = Annotated[
    str,
    typer.Option(metavar="URL", help="A Redis, Cluster or Sentinel URL, or an SQLite file."),
]
Kafka = Annotated[str, typer.Option(metavar="HOST:PORT", help="Brokers, joined by commas.")]
Scale = Annotated[
    str | None,
    typer.Option(metavar="LOW:HIGH", help="The rating scale, such as 1:5. It has no default."),
]
PrivateScale = Annotated[
    str | None, typer.Option(metavar="LOW:HIGH", help="The scale of `private_rating`, if any.")
]
Subject = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Whom the store scores. It is fixed when the store is created.",
        show_default=f"the store's, or {DEFAULT_SUBJECT}",
    ),
]
Topics = Annotated[
    list[str] | None,
    typer.Option(
        help="An input topic, besides the sources'. Repeat it for several.",
        show_default=DEFAULT_TOPIC_HELP,
    ),
]
ChangesTopic = Annotated[str, typer.Option(help="For score changes.")]
OptionalChangesTopic = Annotated[
    str | None, typer.Option(help="By default the one that the store's updaters publish to.")
]
ProfilesTopic = Annotated[
    str | None, typer.Option(help="A compacted topic of each worker's whole profile.")
]
DeadLetterTopic = Annotated[str, typer.Option(help="For refused records.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would happen, and stop.")]
SeedModel = Annotated[
    Path | None, typer.Option("--model", metavar="FILE", help="The model for a new store.")
]
Policy = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="What outcomes, names and amounts mean, and the tiers."),
]
SeedPolicy = Annotated[
    Path | None, typer.Option("--policy", metavar="FILE", help="The policy for a new store.")
]
AllowUnusedOutcomes = Annotated[
    bool,
    typer.Option("--allow-unused-outcomes", help="Accept a policy's outcome that no task has yet."),
]


@contextmanager
def open_metadata(store: str) -> Iterator[StoreMetadata]:
    """Connect to the URL or path `store`, yield its metadata, and close the connection."""
    from renown_streams.store.connect import connect
    from renown_streams.store.metadata import StoreMetadata

    with closing(connect(store)) as connection:
        yield StoreMetadata.read(connection)


def parse_model_options(
    model: Path | None,
    scale: str | None,
    private_scale: str | None = None,
    subject: str | None = None,
    policy: Path | None = None,
) -> StoreSeed:
    """Load the files `model` and `policy`, and parse the other options. Each may be None."""
    from renown_models import model_file
    from renown_models import scale as scales
    from renown_models.policy_file import load_policy
    from renown_streams.store.metadata import StoreSeed

    public, private = (
        scales.Scale.parse(text) if text else None for text in (scale, private_scale)
    )
    return StoreSeed(
        model_file.load(model) if model else None,
        public,
        private,
        subject and validate_subject(subject),
        load_policy(policy) if policy else None,
    )
