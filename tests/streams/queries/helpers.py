"""Building a store to query."""

from renown_streams import Reputations
from tests.streams.examples import apply_events, create_store_metadata


def build_reputations(events, model=None, path=":memory:"):
    """Return a `Reputations` of a new store at `path` that has applied `events` under `model`."""
    metadata = create_store_metadata(path, model)
    if events:
        apply_events(metadata, events)
    return Reputations(metadata.store)
