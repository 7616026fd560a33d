"""Reading a Parquet file in batches of a bounded decoded size.

A dictionary, a shared prefix or a run of repeats can decode to any multiple of the sizes in the
file's metadata. So each row group is read in steps that are safe for its widest possible rows, and
the steps are then joined according to their actual size.
"""

from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from renown_models.errors import RenownError

BATCH_BYTES = 8 * 1024 * 1024
MAX_ROW_BYTES = 8 * 1024 * 1024

# The step for a column whose widest row cannot be estimated from the metadata.
_CAUTIOUS_STEP_ROWS = 256
_BYTES_PER_VALUE = 8
_OPTIONS = {"buffer_size": 2**20, "pre_buffer": False, "coerce_int96_timestamp_unit": "us"}


class ParquetBatchReader:
    """Reads the seekable `source` in batches of about BATCH_BYTES or `batch_rows` rows."""

    def __init__(self, source: IO[bytes], batch_rows: int) -> None:
        self._batch_rows = batch_rows
        self._file = pq.ParquetFile(source, **_OPTIONS)
        self.schema = self._file.schema_arrow
        self.row_count: int = self._file.metadata.num_rows
        self._dictionary_file = pq.ParquetFile(
            source,
            metadata=self._file.metadata,
            read_dictionary=list(range(self._file.metadata.num_columns)),
            **_OPTIONS,
        )

    def read_batches(self, names: list[str]) -> Iterator[Any]:
        """Yield record batches of the columns `names`. Raise RenownError for an oversized row."""
        steps: list[Any] = []
        byte_count = row_count = 0
        for step in self._read_steps(names):
            size = step.get_total_buffer_size()
            is_full = (
                byte_count + size > BATCH_BYTES or row_count + step.num_rows > self._batch_rows
            )
            if steps and is_full:
                yield _concatenate(steps)
                steps = []
                byte_count = row_count = 0
            steps.append(step)
            byte_count += size
            row_count += step.num_rows
        if steps:
            yield _concatenate(steps)

    def _read_steps(self, names: list[str]) -> Iterator[Any]:
        leaves = [i for i, path in enumerate(self._file.reader.column_paths) if path[0] in names]
        has_dictionaries = any(_decode_field(field) != field for field in self.schema)
        for group in range(self._file.num_row_groups):
            step_rows = self._choose_step_rows(group, leaves)
            for step in self._file.reader.iter_batches(step_rows, [group], leaves, False):
                if has_dictionaries:
                    yield step.cast(pa.schema(map(_decode_field, step.schema)))
                else:
                    yield step

    def _choose_step_rows(self, group: int, leaves: list[int]) -> int:
        """Return how many rows of the row `group` fit in a batch, given the columns `leaves`."""
        metadata = self._file.metadata.row_group(group)
        max_rows = self._batch_rows
        row_bytes = 1.0
        for leaf in leaves if metadata.num_rows else ():
            chunk = metadata.column(leaf)
            value_bytes = max(self._file.schema.column(leaf).length, _BYTES_PER_VALUE)
            is_text = chunk.physical_type == "BYTE_ARRAY"
            is_unpredictable = is_text and (
                "DELTA_BYTE_ARRAY" in chunk.encodings
                or chunk.total_uncompressed_size > 4 * BATCH_BYTES  # a few rows may hold it all
            )
            if is_text and any("DICTIONARY" in encoding for encoding in chunk.encodings):
                entry_bytes = self._measure_longest_entry(group, leaf)
                is_unpredictable |= entry_bytes is None
                value_bytes += entry_bytes or 0
            if is_unpredictable:
                max_rows = min(max_rows, _CAUTIOUS_STEP_ROWS)
            chunk_bytes = chunk.total_uncompressed_size + value_bytes * chunk.num_values
            row_bytes += chunk_bytes / metadata.num_rows
            if row_bytes > MAX_ROW_BYTES:
                raise RenownError(
                    f"the column {chunk.path_in_schema!r} takes a row over the limit of "
                    f"{MAX_ROW_BYTES:,} bytes: shorten its values, or do not map it"
                )
        return max(min(int(2 * BATCH_BYTES / row_bytes), max_rows), 1)

    def _measure_longest_entry(self, group: int, leaf: int) -> int | None:
        """Return the longest size in the dictionary of `leaf` in the row `group`, if it is known.

        Reading the first row loads the whole dictionary, unless that row has no value.
        """
        array = next(self._dictionary_file.reader.iter_batches(1, [group], [leaf], False))[0]
        while pa.types.is_nested(array.type):
            array = array.field(0) if pa.types.is_struct(array.type) else array.values
        if not pa.types.is_dictionary(array.type):
            return None
        longest: int | None = pc.max(pc.binary_length(array.dictionary)).as_py()
        return longest


def _decode_field(field: Any) -> Any:
    """Return `field` without dictionary types, whose arrays hide their decoded size."""
    data_type = field.type
    if pa.types.is_dictionary(data_type):
        return field.with_type(data_type.value_type)
    if pa.types.is_struct(data_type):
        return field.with_type(pa.struct(map(_decode_field, data_type)))
    if pa.types.is_list(data_type):
        return field.with_type(pa.list_(_decode_field(data_type.value_field)))
    if pa.types.is_large_list(data_type):
        return field.with_type(pa.large_list(_decode_field(data_type.value_field)))
    return field


def _concatenate(steps: list[Any]) -> Any:
    return steps[0] if len(steps) == 1 else pa.concat_batches(steps)
