"""`renown model show`, `activate` and `rollback`."""

import json
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from renown_models.errors import RenownError
from renown_streams.cli import options
from renown_streams.cli.console import print_to_stderr, print_warnings, show_progress

if TYPE_CHECKING:
    from renown_models.model import Model
    from renown_streams.engine.model_preview import AccuracyCheck, Preview
    from renown_streams.store.metadata import StoreMetadata

commands = typer.Typer()
model_commands = typer.Typer(no_args_is_help=True)
commands.add_typer(model_commands, name="model", help="See or change a store's model.")

Yes = Annotated[bool, typer.Option("--yes", help="On a terminal, do not ask first.")]
PRINTED_CHANGE_COUNT = 5


@model_commands.command("show")
def show_model(store: options.Store = options.DEFAULT_STORE) -> None:
    """Print the active model and policy as JSON."""
    from renown_models.policy_file import get_policy_settings

    with options.open_metadata(store) as metadata:
        model = metadata.model
    summary = {
        "id": metadata.model_id,
        "kind": model.kind,
        "scale": str(model.scale),
        "private_scale": model.private_scale and str(model.private_scale),
        "currency": model.currency,
        "policy": get_policy_settings(model.policy) or None,
        "rolls_back_to": metadata.model_history[::-1],
        "categories": len(model.categories),
        "skills": len(model.skills),
        "competencies": model.competencies,
        "details": model.details,
    }
    print(json.dumps(summary, indent=2))


@model_commands.command("activate")
def activate_model(
    file: Annotated[Path | None, typer.Argument(help="By default the active model.")] = None,
    policy: options.Policy = None,
    allow_unused_outcomes: options.AllowUnusedOutcomes = False,
    store: options.Store = options.DEFAULT_STORE,
    dry_run: options.DryRun = False,
    yes: Yes = False,
    if_no_worse: Annotated[
        bool, typer.Option("--if-no-worse", help="Stop unless it predicts at least as well.")
    ] = False,
) -> None:
    """Show how scores would move and which model predicts better, then switch model or policy."""
    from renown_models import model_file
    from renown_streams.engine.policy_checks import list_currency_warnings
    from renown_streams.store.connect import connect
    from renown_streams.store.metadata import StoreMetadata, StoreSeed
    from renown_streams.store.shard_metadata import read_shards

    if not (file or policy):
        raise RenownError("give a model file, a --policy, or both")
    seed = options.parse_model_options(file, None, policy=policy)
    with closing(connect(store)) as connection:
        # An empty store has no scores to compare, so the file seeds it.
        if file and not (dry_run or read_shards(connection)[0].model_id):
            StoreMetadata.open(connection, seed)
        metadata = StoreMetadata.read(connection)
        model = metadata.prepare_model(seed.model, seed.policy)
        if policy or model.policy != metadata.model.policy:
            _check_policy(metadata, model, allow_unused_outcomes)
        else:
            print_warnings(
                list_currency_warnings(metadata.currencies, model.policy, model.currency)
            )
        if metadata.model_id != model_file.compute_model_id(model):
            earlier_model_ids = [*metadata.model_history, metadata.model_id]
            _switch_model(metadata, model, earlier_model_ids, dry_run, yes, if_no_worse)
        elif dry_run:
            print(f"{metadata.model_id} is already active")
        else:
            _rescore_workers(StoreMetadata.open(connection, StoreSeed(), metadata.model))


@model_commands.command("rollback")
def roll_back_model(
    store: options.Store = options.DEFAULT_STORE, dry_run: options.DryRun = False, yes: Yes = False
) -> None:
    """Go back to the model and policy that were active before these."""
    from renown_streams.store.metadata import load_model

    with options.open_metadata(store) as metadata:
        if not metadata.model_history:
            raise RenownError(f"cannot roll back: {metadata.model_id} is this store's first model")
        *earlier_model_ids, previous_model_id = metadata.model_history
        model = metadata.adapt_model(load_model(metadata.store, previous_model_id))
        _switch_model(metadata, model, earlier_model_ids, dry_run, yes)


def _check_policy(metadata: StoreMetadata, model: Model, allow_unused_outcomes: bool) -> None:
    """Check the policy of `model` against the stored tasks. Only a new outcome must be in use."""
    from renown_streams.engine.policy_checks import PolicyUsage, list_currency_warnings

    usage = PolicyUsage.from_store(metadata.store, model.policy)
    usage.validate_outcomes((model if allow_unused_outcomes else metadata.model).policy.outcomes)
    print_warnings(usage.list_warnings())
    print_warnings(list_currency_warnings(usage.currencies, model.policy, model.currency))


def _switch_model(
    metadata: StoreMetadata,
    model: Model,
    earlier_model_ids: list[str],
    dry_run: bool,
    yes: bool,
    if_no_worse: bool = False,
) -> None:
    from renown_models.model_file import compute_model_id
    from renown_streams.engine.model_preview import check_accuracy, preview_scores
    from renown_streams.store.metadata import StoreMetadata, StoreSeed

    print(f"From {metadata.model_id} to {compute_model_id(model)}")
    if model.policy != metadata.model.policy:
        print(f"The policy {'changes' if model.policy else 'is removed'}")
    _print_preview(preview_scores(metadata, model))
    if dry_run or if_no_worse:
        check = check_accuracy(metadata, model)
        _print_accuracy(check, metadata.model_id, compute_model_id(model))
        if check.objection and if_no_worse:
            raise RenownError(f"{compute_model_id(model)} was not activated, as {check.objection}")
    if dry_run:
        return
    if sys.stdin.isatty() and not yes:
        typer.confirm("Switch?", abort=True, err=True)
    writable = StoreMetadata.open(metadata.store, StoreSeed(), metadata.model)
    if writable.model_id != metadata.model_id:
        raise RenownError(f"nothing was switched, as {writable.model_id} has since been activated")
    metadata = writable.switch_model(model, earlier_model_ids)
    print_to_stderr(
        "Switched. If this is interrupted, updaters and readers fold the remaining workers."
    )
    _rescore_workers(metadata)


def _print_accuracy(check: AccuracyCheck, active_id: str, new_id: str) -> None:
    from renown_streams.engine.model_preview import UNDATED, describe_test_tasks

    comparison = check.comparison
    if not (comparison and comparison.has_enough_tasks):
        reason = check.objection if comparison else f"{new_id} {UNDATED}"
        print(f"Accuracy: not compared, as {reason}", flush=True)
        return
    gap = comparison.after - comparison.before
    verdict = "as well" if not gap else "better" if gap < 0 else "worse"
    caveat = ", within chance" if 0 < abs(gap) <= comparison.margin else ""
    print(
        f"Accuracy on {describe_test_tasks(comparison)}, which neither was fitted on\n"
        f"  RMSE          {comparison.before:.4f} -> {comparison.after:.4f} "
        f"({gap:+.4f} ± {comparison.margin:.4f})\n"
        f"  {new_id} predicts {verdict}{caveat}",
        flush=True,
    )
    if check.is_active_undated:
        print_to_stderr(f"Warning: {active_id} {UNDATED}. If on these, its figure is too good.")


def _rescore_workers(metadata: StoreMetadata) -> None:
    from renown_streams.engine.replay import recompute_outdated_workers

    with show_progress() as report_progress:
        worker_count = recompute_outdated_workers(
            metadata, lambda count: report_progress(f"folded {count:,} workers", None)
        )
    print(f"{metadata.model_id} is active; {worker_count:,} workers were folded again")


def _print_preview(preview: Preview) -> None:
    import numpy as np

    count = len(preview.worker_ids)
    if not count:
        print("No worker has a score yet")
        return
    changes = np.abs(preview.after - preview.before)
    old_ranks, new_ranks = preview.compute_ranks()
    shifts = np.abs(new_ranks - old_ranks)
    top_size = -(-count // 10)
    print(
        f"{'A sample of ' * preview.is_sample}{count:,} workers\n"
        f"  mean score    {preview.before.mean():.3f} -> {preview.after.mean():.3f}\n"
        f"  scores move   {np.median(changes):.3f} at the median, {changes.max():.3f} at most\n"
        f"  ranks move    {np.median(shifts):,.0f} places at the median, {shifts.max():,} at most\n"
        f"  top tenth     {np.mean(new_ranks[old_ranks <= top_size] <= top_size):.0%} stay in it"
    )
    if changes.any():
        print("Largest moves")
    moved_count = min(int(np.count_nonzero(changes)), PRINTED_CHANGE_COUNT)
    for row in np.argsort(-changes, kind="stable")[:moved_count]:
        print(
            f"  {preview.worker_ids[row]!r}: {preview.before[row]:.3f} -> "
            f"{preview.after[row]:.3f}, rank {old_ranks[row]:,} -> {new_ranks[row]:,}"
        )
    if preview.tiers:
        print("Workers by their highest tier")
    for tier in preview.tiers:
        print(
            f"  {tier.name}: {tier.before:,} -> {tier.after:,} ({tier.after / count:.1%}); "
            f"{tier.gained:,} gain it, {tier.lost:,} lose it"
        )
    sys.stdout.flush()
