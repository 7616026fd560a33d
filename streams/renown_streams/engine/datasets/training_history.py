"""Loading the history that `fit` and `evaluate` learn from, out of logs or a store."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace

from renown_models.errors import RenownError
from renown_models.history import History
from renown_models.policy import Policy
from renown_models.scale import RatingScales
from renown_streams.engine.datasets.log_history import build_unmatched_warning, resolve_log
from renown_streams.engine.datasets.store_export import read_store
from renown_streams.engine.policy_checks import check_chunks
from renown_streams.events.rejections import RejectionCode
from renown_streams.ingest.log_reader import EventChunk, read_logs
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.sources import SourceLog
from renown_streams.ledger.conflicts import Conflict
from renown_streams.ledger.tables import build_sub_score_frame, build_task_history
from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreMetadata, StoreSeed


def resolve_store_scales(store_url: str, seed: StoreSeed) -> StoreSeed:
    """Return `seed` with the scales of the store at `store_url`. Raise if it has different ones.

    If neither `seed` nor its model has a policy, it gets the store's.
    """
    with closing(connect(store_url)) as store:
        metadata = StoreMetadata.read(store)
    active = metadata.model
    seed.validate_scale(active.scale, f"the store {store.name}")
    if seed.private_scale not in (None, active.private_scale):
        raise RenownError(f"the store {store.name} does not have that --private-scale")
    model = seed.model and metadata.prepare_model(seed.model, seed.policy)
    policy = (model or active).policy if seed.policy is None else seed.policy
    return StoreSeed(model, active.scale, active.private_scale, policy=policy)


def load_store_history(
    store_url: str, scales: RatingScales, policy: Policy, on_chunk: Callable[[EventChunk], None]
) -> History:
    """Return the tasks in the store at `store_url`, on its `scales` and under `policy`.

    `on_chunk` receives warnings.
    """
    with closing(connect(store_url)) as store:
        on_chunk(build_unmatched_warning(StoreMetadata.read(store).unmatched_count))
        chunks = check_chunks(read_store(store), policy, None)
        return build_task_history(resolve_log(chunks, on_chunk, policy).tasks, scales)


def load_log_history(
    logs: Sequence[SourceLog],
    scales: RatingScales,
    policy: Policy,
    mapping: Mapping,
    on_progress: Callable[[float], None],
    on_chunk: Callable[[EventChunk], None],
    with_sub_scores: bool,
) -> tuple[History, list[Conflict]]:
    """Return the history in `logs`, read as by `read_logs` and under `policy`, and its conflicts.

    `on_progress` is called while reading, and `on_chunk` only once the scale has been checked.
    `with_sub_scores` also loads each of the sub-scores of `mapping` and its sources.
    """
    chunks = []
    for chunk in read_logs(logs, scales, mapping):
        chunks.append(chunk)
        on_progress(chunk.progress)
    _check_scale(chunks)
    tasks, _, conflicts, _ = resolve_log(check_chunks(chunks, policy, None), on_chunk, policy)
    history = build_task_history(tasks, scales)
    names = dict.fromkeys(name for source in mapping.all_mappings for name in source.sub_scores)
    if with_sub_scores and names:
        sub_scores = build_sub_score_frame(tasks, scales.public, names)
        history = replace(history, sub_scores=sub_scores)
    return history, conflicts


def _check_scale(chunks: list[EventChunk]) -> None:
    """Raise one error if most ratings are outside the scale, instead of reporting each row."""
    rejected_rows = (row for chunk in chunks for row in chunk.rejected_rows)
    outside = [row for row in rejected_rows if row.rejection.code is RejectionCode.OUTSIDE_SCALE]
    accepted_count = sum(len(chunk.rows) for chunk in chunks)
    if len(outside) > accepted_count:
        option = "--private-scale" if outside[0].rejection.field == "private_rating" else "--scale"
        raise RenownError(
            f"{len(outside):,} rows are outside the scale, and only {accepted_count:,} are on it: "
            f"check {option}. The first is {outside[0]}"
        )
