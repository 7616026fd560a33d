"""The checks on ids that need a whole input: two spellings of a UUID, and a shared employer id."""

from collections import Counter
from typing import IO

import numpy as np

from renown_models.errors import RenownError
from renown_models.files import create_temporary_file
from renown_streams.events.batch import Events
from renown_streams.events.entries import Entries, unpack_entries
from renown_streams.events.fields import DESCRIBED
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.validation.uuids import UUID_RECORD, format_uuid, parse_uuids
from renown_streams.native.byte_column import ByteColumn, Records

ID_FIELDS = ("worker_id", "task_id", "employer_id")

# An employer id is reported if it has this many ratings, this share of those that have an
# employer, and this multiple of the ratings of the employer at _REFERENCE_RANK.
_MIN_RATING_COUNT = 20
_MIN_SHARE = 0.1
_MIN_MULTIPLE = 5
_REFERENCE_RANK = 5
_EMPLOYERS_PER_CHUNK = 32


class IdChecks:
    """Observes all events of an input. A field that `mapping.id_types` calls text is exempt."""

    def __init__(self, mapping: Mapping) -> None:
        self._fields = list_checked_fields(mapping)
        self._uuid_files: dict[str, IO[bytes]] = {}
        self._spellings: dict[str, set[int]] = {name: set() for name in self._fields}
        self._employer_counts: Counter[str] = Counter()
        self._rating_count = 0

    def observe(self, events: Events) -> None:
        """Record the ids of `events`. UUIDs go to temporary files, so that memory is bounded."""
        entries = unpack_entries(events.entry)
        for name in self._fields:
            _, records = parse_uuids(get_ids(name, events.worker_id, entries))
            if len(records):
                if name not in self._uuid_files:
                    self._uuid_files[name] = create_temporary_file()
                self._uuid_files[name].write(records.tobytes())
                self._spellings[name].update(list_distinct_spellings(records))
        if "employer_id" in self._fields:
            self._count_employers(entries)

    def finish(self) -> list[str]:
        """Raise RenownError if a UUID had two spellings. Otherwise return the warnings."""
        for name, file in self._uuid_files.items():
            if len(self._spellings[name]) > 1:
                file.seek(0)
                _require_one_spelling(name, np.frombuffer(file.read(), UUID_RECORD))
        ranking = self._employer_counts.most_common(_REFERENCE_RANK)
        reference_count = ranking[-1][1] if len(ranking) > 1 else 0
        threshold = max(
            _MIN_RATING_COUNT, _MIN_SHARE * self._rating_count, _MIN_MULTIPLE * reference_count
        )
        return [
            f"the employer {employer!r} gave {count / self._rating_count:.0%} of the ratings that "
            "have an employer, and they count as one person's. If that id stands for guests or "
            'deleted accounts, map it to "" in [value_maps.employer_id]; otherwise give '
            "--id-type employer_id=text"
            for employer, count in ranking
            if count >= threshold
        ]

    def close(self) -> None:
        """Delete the temporary files."""
        for file in self._uuid_files.values():
            file.close()

    def _count_employers(self, entries: Entries) -> None:
        """Only each chunk's most frequent employers are counted, which bounds the memory."""
        may_be_rated = ~np.isnan(entries.get_column("rating")) | (entries.kind == DESCRIBED)
        is_counted = (entries.employer_id.lengths > 0) & may_be_rated
        employers, indices = entries.employer_id.take(is_counted).find_distinct()
        counts = np.bincount(indices, minlength=employers.size)
        top = np.argsort(-counts, kind="stable")[:_EMPLOYERS_PER_CHUNK]
        self._employer_counts.update(
            dict(zip(employers.take(top).to_texts(), counts[top].tolist(), strict=True))
        )
        self._rating_count += len(indices)


def list_checked_fields(mapping: Mapping) -> list[str]:
    """Return the ID_FIELDS that neither `mapping` nor one of its sources declares to be text."""
    mappings = mapping.all_mappings
    return [name for name in ID_FIELDS if all(m.id_types.get(name) != "text" for m in mappings)]


def get_ids(name: str, worker_ids: ByteColumn, entries: Entries) -> ByteColumn:
    """Return the column of the field `name`: `worker_ids`, or one of `entries`."""
    return worker_ids if name == "worker_id" else entries.get_column(name)


def list_distinct_spellings(records: Records) -> list[int]:
    """Return the spellings that occur in the UUID `records`."""
    return np.flatnonzero(np.bincount(records["spelling"])).tolist()


def _require_one_spelling(name: str, records: Records) -> None:
    distinct = np.unique(records.view(f"S{UUID_RECORD.itemsize}")).view(UUID_RECORD)
    for row in np.flatnonzero(distinct["value"][1:] == distinct["value"][:-1])[:1]:
        first, second = (format_uuid(*record) for record in distinct[row : row + 2].tolist())
        raise RenownError(
            f"{name} has one UUID in two spellings, {first} and {second}: give --id-type "
            f"{name}=uuid to read both in lower case, or --id-type {name}=text if they are two ids"
        )
