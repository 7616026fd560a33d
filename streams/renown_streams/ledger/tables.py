"""Counted tasks as a model's `History` or as a data frame."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from renown_models.arrays import Blobs, Floats, Ints, compute_offsets
from renown_models.history import History
from renown_models.scale import RatingScales, Scale
from renown_models.task_order import compute_time_order
from renown_streams.events.entries import split_skill_lists
from renown_streams.events.fields import FIELDS, STORED_FIELDS
from renown_streams.ledger.ledgers import Ledgers
from renown_streams.native.byte_column import ByteColumn, concat_rows
from renown_streams.native.timestamps import NO_TIME


def build_task_history(ledgers: Ledgers, scales: RatingScales) -> History:
    """Return the counted tasks of `ledgers`, normalized by `scales`.

    Workers keep their order. Those with no counted task are omitted.
    """
    counted = ledgers.select_counted()
    task_ids = concat_rows(counted.entries.task_id)
    blobs = Blobs(compute_offsets(task_ids.lengths), task_ids.data)
    time_order = compute_time_order(counted.entries.at, blobs)
    workers, counts = np.unique(counted.worker, return_counts=True)
    names: dict[int, str] = {}
    for column in (counted.entries.category, split_skill_lists(counted.entries.skills)[1]):
        names |= _get_names_by_code(column)
    return History(
        scales,
        counted.to_model_input(scales),
        compute_offsets(counts),
        _to_text_series(counted.worker_ids.take(workers)).alias("worker_id"),
        _get_series(counted, "task_id"),
        time_order.argsort(),
        dict(sorted(names.items(), key=lambda item: item[1])),
        policy=counted.policy,
        currencies=_get_names_by_code(counted.entries.get_column("currency")),
    )


def build_task_frame(ledgers: Ledgers) -> pl.DataFrame:
    """Return the counted tasks of `ledgers`, with a nullable column for each event field."""
    counted = ledgers.select_counted()
    fields = [field for field in ("worker_id", *STORED_FIELDS) if field != "type"]
    return pl.DataFrame([_get_series(counted, field) for field in fields])


def build_sub_score_frame(ledgers: Ledgers, scale: Scale, names: Iterable[str]) -> pl.DataFrame:
    """Return the sub-scores `names` of the counted tasks of `ledgers`, null if outside `scale`."""
    texts = _get_series(ledgers.select_counted(), "ratings")
    scores = texts.str.json_decode(pl.Struct(dict.fromkeys(names, pl.Float64))).struct.unnest()
    return scores.select(pl.when(pl.all().is_between(scale.lowest, scale.highest)).then(pl.all()))


def _get_names_by_code(column: ByteColumn) -> dict[int, str]:
    distinct = column.take(column.lengths > 0).find_distinct()[0]
    return dict(zip(distinct.compute_hashes().tolist(), distinct.to_texts(), strict=True))


def _get_series(ledgers: Ledgers, field: str) -> pl.Series:
    if field == "worker_id":
        return _to_text_series(ledgers.worker_ids).gather(ledgers.worker).alias(field)
    return build_series(field, ledgers.entries.get_column(field))


def build_series(field: str, column: ByteColumn | Floats | Ints) -> pl.Series:
    """Convert the `column` of the stored `field` to a nullable series."""
    value_type = FIELDS[field].value_type
    if isinstance(column, ByteColumn):
        texts = _to_text_series(column).alias(field)
        return texts.str.split("|") if value_type == "names" else texts
    if value_type == "time":
        return pl.Series(field, column).replace(NO_TIME, None).cast(pl.Datetime("us", "UTC"))
    return pl.Series(field, column, nan_to_null=True)


def _to_text_series(column: ByteColumn) -> pl.Series:
    distinct, indices = column.find_distinct()
    return pl.Series([text or None for text in distinct.to_texts()], dtype=pl.String).gather(
        indices
    )
