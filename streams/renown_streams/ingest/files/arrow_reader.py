"""Reading Parquet files and Arrow tables."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json

from renown_models.errors import RenownError
from renown_models.files import create_temporary_file
from renown_streams.events.fields import ValueType
from renown_streams.ingest.envelopes.database_types import decimal_to_json
from renown_streams.ingest.files.cell_normalization import format_floats, join_name_lists
from renown_streams.ingest.files.column_selection import ColumnSelector
from renown_streams.ingest.files.log_files import LogFile
from renown_streams.ingest.files.parquet_batches import ParquetBatchReader
from renown_streams.ingest.files.row_blocks import RowBlock
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.mapping_diagnostics import MappingDiagnostics
from renown_streams.ingest.validation.time_formats import format_rfc_3339

BATCH_ROWS = 100_000

_MICROSECONDS_PER_UNIT = {"s": 10**6, "ms": 10**3, "us": 1}


def read_parquet_blocks(
    file: LogFile, mapping: Mapping, diagnostics: MappingDiagnostics
) -> Iterator[tuple[RowBlock, float]]:
    """Yield the blocks of `file` under `mapping`, each with the fraction read so far."""
    with _open_parquet(file) as reader:
        for block, row_count in read_arrow_blocks(
            reader.schema, reader.read_batches, mapping, diagnostics, file.partition
        ):
            yield block, row_count / max(reader.row_count, row_count, 1)


def read_parquet_column_names(file: LogFile) -> list[str]:
    """Return the names of the columns of `file`."""
    with _open_parquet(file) as reader:
        return list_column_names(reader.schema)


def list_column_names(schema: Any) -> list[str]:
    """Return the names of the columns of `schema`. A struct's fields have dotted names."""
    return [".".join(leaf) for field in schema for leaf in _iter_leaves(field)]


def read_arrow_blocks(
    schema: Any,
    read_batches: Callable[[list[str]], Iterable[Any]],
    mapping: Mapping,
    diagnostics: MappingDiagnostics,
    partition: dict[str, str | None] | None = None,
) -> Iterator[tuple[RowBlock, int]]:
    """Yield the blocks of a table with `schema`, each with the number of rows read so far.

    `read_batches` takes column names. See ColumnSelector for the other parameters.
    """
    leaves = [leaf for field in schema for leaf in _iter_leaves(field)]
    selector = ColumnSelector(list_column_names(schema), mapping, diagnostics, partition)
    # By position: the value types that read the column, and the keys that are read in its cells.
    uses: dict[int, set[ValueType]] = defaultdict(set)
    subkeys: dict[int, set[str]] = defaultdict(set)
    for name, source in [*selector.fields.items(), *(("text", s) for s in selector.filter_paths)]:
        uses[source.position].add("text" if source.subpath else mapping.get_value_type(name))
        subkeys[source.position].update(filter(None, source.subpath.split(".")))
    row_count = 0
    for batch in read_batches(list(dict.fromkeys(leaves[p][0] for p in selector.positions))):
        columns = {
            str(p): _read_column(batch, leaves[p], uses[p], subkeys[p], not selector.change_columns)
            for p in selector.positions
        }
        numbers = np.arange(batch.num_rows) + row_count + 1
        row_count += batch.num_rows
        yield selector.build_block(pl.DataFrame(columns), numbers, "row", {}), row_count


@contextmanager
def _open_parquet(file: LogFile) -> Iterator[ParquetBatchReader]:
    with ExitStack() as stack:
        source = file.stream
        if source is not file.raw or not source.seekable():
            source = stack.enter_context(create_temporary_file())
            shutil.copyfileobj(file.stream, source)
            source.seek(0)
        try:
            yield ParquetBatchReader(source, BATCH_ROWS)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise RenownError(f"cannot be read as Parquet: {reason}") from None


def _iter_leaves(field: Any) -> Iterator[tuple[str, ...]]:
    """A struct's fields are columns with dotted names."""
    if pa.types.is_struct(field.type):
        yield from ((field.name, *leaf) for child in field.type for leaf in _iter_leaves(child))
    else:
        yield (field.name,)


def _read_column(
    batch: Any, leaf: tuple[str, ...], uses: set[ValueType], subkeys: set[str], keeps_type: bool
) -> pl.Series:
    """Keep numbers and timestamps typed if all their `uses` allow it. Convert the rest to text."""
    try:
        column = batch.column(leaf[0])
        column = pc.struct_field(column, list(leaf[1:])) if leaf[1:] else column
        column.validate(full=True)
        is_number = column.type == pa.float64() or pa.types.is_integer(column.type)
        if keeps_type and is_number and uses == {"number"}:
            return pl.Series(column)
        if keeps_type and pa.types.is_floating(column.type) and uses == {"id"}:
            return pl.Series(column)
        if keeps_type and pa.types.is_timestamp(column.type) and uses <= {"time", "revision"}:
            return _to_microseconds(column)
        if subkeys and pa.types.is_nested(column.type):
            return _to_json(column, subkeys)
        texts = _to_text(column)
    except (pa.ArrowException, ArithmeticError, LookupError, ValueError) as error:
        message = f"the column {'.'.join(leaf)!r} cannot be read: {error}"
        if "binary" in str(batch.schema):
            message += ". Binary values must be UTF-8: write UUIDs as text or with the UUID type"
        raise RenownError(message) from None
    # pandas marks a missing id or name with NaN. In a number, NaN is rejected.
    is_nan_null = pa.types.is_floating(column.type) and "number" not in uses
    return texts.replace("NaN", None) if is_nan_null else texts


def _to_microseconds(column: Any) -> pl.Series:
    counts = pl.Series(column.cast(pa.int64()))
    if unit := _MICROSECONDS_PER_UNIT.get(column.type.unit):
        counts = counts.clip(-(2**62) // unit, 2**62 // unit) * unit
    else:
        counts //= 1000
    return counts.cast(pl.Datetime("us", column.type.tz and "UTC"))


def _to_text(column: Any) -> pl.Series:
    data_type, types = column.type, pa.types
    if types.is_dictionary(data_type):
        return _to_text(column.dictionary_decode())
    if isinstance(data_type, pa.BaseExtensionType):
        return _format_uuids(column.storage) if data_type == pa.uuid() else _to_text(column.storage)
    if types.is_nested(data_type):
        if (
            types.is_map(data_type)
            or types.is_struct(data_type)
            or not hasattr(data_type, "value_type")
        ):
            return _to_json(column)
        return _to_json(column) if types.is_nested(data_type.value_type) else _join_lists(column)
    if types.is_timestamp(data_type):
        return format_rfc_3339(_to_microseconds(column))
    if types.is_floating(data_type):
        floats = pl.Series(column.cast(pa.float32()) if types.is_float16(data_type) else column)
        return format_floats(floats)
    if "binary" in str(data_type):
        column = column.cast(pa.large_binary())
    texts = pl.Series(column.cast(pa.large_string()))
    return (
        texts.str.replace(r"^(-?\d+)\.0+$|^(0)E-\d+$", "$1$2")
        if types.is_decimal(data_type)
        else texts
    )


def _join_lists(lists: Any) -> pl.Series:
    lists = lists.cast(pa.large_list(lists.type.value_type))
    items = _to_text(lists.values).to_arrow()
    offsets = lists.offsets.take(np.arange(len(lists) + 1))  # a copy, which has no array offset
    return join_name_lists(pl.Series(pa.LargeListArray.from_arrays(offsets, items)))


def _format_uuids(column: Any) -> pl.Series:
    digits = pl.Series(column.cast(pa.large_binary())).bin.encode("hex")
    return digits.str.replace(r"^(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")


def _to_json(column: Any, subkeys: set[str] | None = None) -> pl.Series:
    values = [
        _to_json_value(value, subkeys) for value in column.to_pylist(maps_as_pydicts="strict")
    ]
    return pl.Series([to_json(v).decode() if v else None for v in values], dtype=pl.String)


def _to_json_value(value: Any, subkeys: set[str] | None) -> Any:
    """With `subkeys`, binary values under other keys are dropped, so they need not be UTF-8."""
    if isinstance(value, dict):
        return {
            str(key): _to_json_value(item, subkeys)
            for key, item in value.items()
            if not (subkeys and isinstance(item, bytes) and str(key) not in subkeys)
        }
    if isinstance(value, list):
        return [_to_json_value(item, subkeys) for item in value]
    if isinstance(value, bytes):
        return value.decode()
    return decimal_to_json(value) if isinstance(value, Decimal) else value
