"""Where a mapping reads the ids of a task's two parties, and detection of swapped ones."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from renown_models.errors import RenownError
from renown_streams.events.subjects import DEFAULT_SUBJECT
from renown_streams.ingest.mapping import Mapping

SUBJECT_REMEDY = (
    "correct the mapping, or score the other side in a separate store with --subject, such as "
    "--subject client"
)

_BUYER_NAME = re.compile("employer|buyer|client|customer|guest|renter|rider", re.IGNORECASE)
_SELLER_NAME = re.compile("worker|seller|freelancer|provider|vendor|host|driver", re.IGNORECASE)


class IdPaths(NamedTuple):
    """The paths of `worker_id` and `employer_id`. An unknown or unmapped one is empty."""

    worker: str = ""
    employer: str = ""

    @staticmethod
    def from_mapping(mapping: Mapping) -> IdPaths:
        """Return the paths that `mapping` reads."""
        return IdPaths(mapping.paths.get("worker_id", ""), mapping.paths.get("employer_id", ""))

    def is_swap_of(self, other: IdPaths) -> bool:
        """Return whether the worker of one of this and `other` is the employer of the other."""
        is_comparable = bool(self.worker and other.worker) and self.worker != other.worker
        return is_comparable and (self.worker == other.employer or self.employer == other.worker)


def validate_id_paths(mapping: Mapping, subject: str) -> None:
    """Raise if `subject` is the default, and the names in `mapping` show that it scores buyers."""
    for source in mapping.all_mappings:
        _validate_paths(IdPaths.from_mapping(source), subject)


def get_paths_by_topic(mapping: Mapping, topics: Iterable[str]) -> dict[str, IdPaths]:
    """Return the paths that `mapping` or its sources read on each of `topics`."""
    return {topic: IdPaths.from_mapping(mapping.get_topic_mapping(topic)) for topic in topics}


def _validate_paths(paths: IdPaths, subject: str) -> None:
    has_swapped_names = (
        _BUYER_NAME.search(paths.worker)
        and _SELLER_NAME.search(paths.employer)
        and not (_SELLER_NAME.search(paths.worker) or _BUYER_NAME.search(paths.employer))
    )
    reads_employer = paths.worker.rpartition(".")[2] == "employer_id"
    if subject == DEFAULT_SUBJECT and (reads_employer or has_swapped_names):
        raise RenownError(
            f"worker_id is read from {paths.worker!r}, but the subject is {subject!r}, so an "
            f"erasure would reach the worker with the same id: {SUBJECT_REMEDY}"
        )
