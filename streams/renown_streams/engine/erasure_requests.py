"""The three kinds of erasure: each one's event, and what a store holds that it covers.

An erasure extends to each spelling of a UUID that the store has.
"""

from collections import Counter
from contextlib import suppress
from itertools import compress
from typing import NamedTuple

from renown_models.errors import RenownError
from renown_streams.engine import corrections, personal_data
from renown_streams.engine.uuid_spellings import find_stored_spellings
from renown_streams.events.batch import Events
from renown_streams.events.entries import unpack_entries
from renown_streams.events.redactions import find_pseudonyms
from renown_streams.ingest.validation.uuids import list_spellings
from renown_streams.ledger.format.checked_values import DamagedStateError
from renown_streams.store.metadata import StoreMetadata


class TaskCounts(NamedTuple):
    """The number of a task's events, and of those with a text. It may have no worker yet."""

    worker_id: str
    task_id: str
    event_count: int
    text_count: int


class StoredData(NamedTuple):
    """The stored `events` that `erasures` cover. `description` names what those erase."""

    events: Events
    erasures: Events
    description: str
    is_known: bool  # the store has some of the events, or this erasure
    may_move_scores: bool = False

    def count_by_task(self) -> list[TaskCounts]:
        """Count `events` by task, in order of id."""
        entries = unpack_entries(self.events.entry)
        tasks = list(zip(self.events.worker_id.to_texts(), entries.task_id.to_texts(), strict=True))
        text_counts = Counter(compress(tasks, entries.text.lengths))
        return sorted(TaskCounts(*key, n, text_counts[key]) for key, n in Counter(tasks).items())


class WorkerErasure:
    """A request to erase `worker_id`."""

    later_effect = "any later event with it is ignored"

    def __init__(self, worker_id: str) -> None:
        self.erasure = corrections.build_erasure(worker_id)
        self.target = self.description = f"the worker {worker_id!r}"

    def find_stored_data(self, metadata: StoreMetadata) -> StoredData:
        """Return what this erasure covers in the store of `metadata`."""
        stored_ids = find_stored_spellings(metadata.store, self.erasure.worker_id)
        ids = list(dict.fromkeys([*self.erasure.worker_id.to_texts(), *stored_ids]))
        events = personal_data.NO_EVENTS
        with suppress(DamagedStateError):  # a damaged ledger can still be erased
            events = personal_data.find_worker_events(metadata.store, ids)
        return StoredData(
            events,
            Events.concatenate(list(map(corrections.build_erasure, ids))),
            " and ".join(map(repr, ids)),
            bool(stored_ids),
        )


class EmployerErasure:
    """A request to erase the id and the texts of `employer_id`."""

    later_effect = "applies to any later event with it"

    def __init__(self, employer_id: str) -> None:
        self.erasure = corrections.build_employer_erasure(employer_id)
        self.target = f"the employer {employer_id!r}"
        self.description = f"the id and texts of {self.target}"
        ids = unpack_entries(self.erasure.entry).employer_id
        [self._id] = ids.to_texts()
        if find_pseudonyms(ids).any():
            raise RenownError(f"{employer_id!r} is the pseudonym of an employer who is erased")

    def find_stored_data(self, metadata: StoreMetadata) -> StoredData:
        """Return what this erasure covers in the store of `metadata`."""
        events = personal_data.find_employer_events(metadata.store, self._id)
        stored_ids = unpack_entries(events.entry).employer_id.find_distinct()[0].to_texts()
        ids = dict.fromkeys(filter(None, [self._id, *stored_ids]))
        erasures = list(map(corrections.build_employer_erasure, ids))
        return _describe_redactions(metadata, events, erasures, self.description)


class TextErasure:
    """A request to erase the text of `task_id` of `worker_id`."""

    later_effect = "applies if that task arrives"

    def __init__(self, worker_id: str, task_id: str) -> None:
        self.erasure = corrections.build_text_erasure(worker_id, task_id)
        self.target = f"the task {task_id!r} of the worker {worker_id!r}"
        self.description = f"the text of {self.target}"

    def find_stored_data(self, metadata: StoreMetadata) -> StoredData:
        """Return what this erasure covers in the store of `metadata`."""
        worker_ids = list_spellings(self.erasure.worker_id)
        task_ids = list_spellings(unpack_entries(self.erasure.entry).task_id)
        events = personal_data.find_task_events(metadata.store, worker_ids, task_ids)
        stored_ids = (events.worker_id.to_texts(), unpack_entries(events.entry).task_id.to_texts())
        tasks = [(worker_ids[0], task_ids[0])]
        tasks += [(worker or worker_ids[0], task) for worker, task in zip(*stored_ids, strict=True)]
        erasures = [corrections.build_text_erasure(*task) for task in dict.fromkeys(tasks)]
        return _describe_redactions(metadata, events, erasures, self.description)


type ErasureRequest = WorkerErasure | EmployerErasure | TextErasure


def _describe_redactions(
    metadata: StoreMetadata, events: Events, erasures: list[Events], description: str
) -> StoredData:
    """The first of `erasures` has the ids as they were requested."""
    is_erased = not metadata.redactions.create_missing_keys(erasures[0])
    has_text = bool(unpack_entries(events.entry).text.lengths.any())
    return StoredData(
        events,
        Events.concatenate(erasures),
        description,
        is_erased or events.entry.size > 0,
        has_text and getattr(metadata.model.parameters, "reads_text", False),
    )
