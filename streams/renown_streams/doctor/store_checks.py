"""Checking the store, its settings and its model."""

from contextlib import closing
from pathlib import Path

from renown_models.errors import RenownError
from renown_models.model import Model
from renown_models.model_file import compute_model_id
from renown_models.scale import RatingScales
from renown_streams.doctor.findings import Finding, build_fault, build_ok_finding, build_warning
from renown_streams.engine.policy_checks import list_currency_warnings
from renown_streams.engine.unmatched_ratings import describe_unmatched, sample_unmatched_task_ids
from renown_streams.outage import OutageError
from renown_streams.store.connect import connect, is_sqlite_path
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from renown_streams.store.shard_metadata import read_shards

MAX_TASK_IDS_SHOWN = 5


def check_store(location: str, seed: StoreSeed) -> tuple[list[Finding], RatingScales | None]:
    """Check the store at `location` against `seed`. Return the findings and effective scales."""
    seed_scales = _resolve_scales(seed.model, seed)
    try:
        findings, active_model = _inspect_store(location, seed)
    except OutageError as error:
        return [
            build_fault("store", str(error), "start the server, or correct --store")
        ], seed_scales
    except RenownError as error:
        remedy = "check --store, and RENOWN_STORE_PASSWORD if it needs one"
        return [build_fault("store", str(error), remedy)], seed_scales
    return findings, _resolve_scales(active_model, seed) if active_model else seed_scales


def _resolve_scales(model: Model | None, seed: StoreSeed) -> RatingScales | None:
    if not model:
        return seed.scales
    return RatingScales(model.scale, model.private_scale or seed.private_scale)


def _inspect_store(location: str, seed: StoreSeed) -> tuple[list[Finding], Model | None]:
    path = Path(location)
    # Opening an empty file would initialize it as a store.
    if is_sqlite_path(location) and not (path.exists() and path.stat().st_size):
        if not path.parent.is_dir():
            return [build_fault("store", f"there is no directory {path.parent}", "create it")], None
        finding = build_ok_finding(
            "store", f"{path} is new: `renown replay` or `renown run` will create it"
        )
        return [finding, _check_model(None, seed)], None
    with closing(connect(location)) as store:
        is_seeded = bool(read_shards(store)[0].model_id)
        state = "reachable" if is_seeded else "reachable and empty"
        findings = [build_ok_finding("store", f"{store.name} is {state}")]
        for is_fatal, problem, remedy in store.check_configuration():
            findings.append((build_fault if is_fatal else build_warning)("store", problem, remedy))
        try:
            metadata = StoreMetadata.read(store) if is_seeded else None
        except RenownError as error:
            remedy = "if nothing else helps, restore a backup or replay into a new store"
            return [*findings, build_fault("model", str(error), remedy)], None
        active_model = metadata.model if metadata else None
        findings.append(_check_model(active_model, seed))
        findings += _check_currencies(metadata) if metadata else []
        if metadata and metadata.has_joins:
            findings.append(_check_unmatched(metadata))
        return findings, active_model


def _check_currencies(metadata: StoreMetadata) -> list[Finding]:
    model = metadata.model
    warnings = list_currency_warnings(metadata.currencies, model.policy, model.currency)
    return [build_warning("amounts", *warning.rsplit(": ", 1)) for warning in warnings]


def _check_unmatched(metadata: StoreMetadata) -> Finding:
    if not metadata.unmatched_count:
        return build_ok_finding("ratings", "none is unmatched")
    task_ids = sample_unmatched_task_ids(metadata.store, MAX_TASK_IDS_SHOWN)
    remedy = "send or replay their tasks, and check that both sources have the same task_id"
    return build_warning("ratings", describe_unmatched(metadata.unmatched_count, task_ids), remedy)


def _check_model(active_model: Model | None, seed: StoreSeed) -> Finding:
    if not (active_model or seed.model or seed.scale):
        remedy = "give --scale, such as --scale 1:5, or a --model"
        return build_fault("model", "a new store needs the rating scale", remedy)
    model = active_model or seed.model or seed.get_initial_model()
    try:
        seed.validate_scale(model.scale, "the store" if active_model else "the model")
    except RenownError as error:
        return build_fault(
            "model", str(error), f"use the scale {model.scale}, or start a new store"
        )
    if model.private_scale and seed.private_scale not in (None, model.private_scale):
        detail = f"private ratings are on the scale {model.private_scale}, not {seed.private_scale}"
        return build_fault("model", detail, "correct --private-scale, or start a new store")
    description = f"{compute_model_id(model)}, on the scale {model.scale}"
    if seed.model and compute_model_id(seed.model) != compute_model_id(model):
        detail = f"the store runs {description}, and --model only seeds a new store"
        return build_warning("model", detail, "switch with `renown model activate FILE`")
    if model.details.get("fitted") is False:
        detail = f"{description}, is the built-in model, not one fitted to your market"
        return build_warning(
            "model", detail, "run `renown fit` on a log, then `renown model activate`"
        )
    return build_ok_finding("model", description)
