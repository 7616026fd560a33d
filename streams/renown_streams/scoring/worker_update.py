"""Computing workers' new states and scores from a batch and the store. Nothing is written."""

from typing import NamedTuple

import numpy as np

from renown_models.arrays import Flags, Floats, Ints
from renown_models.fold import Predictions
from renown_models.model import DECIMALS, Model
from renown_models.model_file import compute_state_code
from renown_models.tasks import Tasks
from renown_models.tier_fold import run_with_tiers
from renown_streams.events.batch import Batch
from renown_streams.events.entries import Entries, unpack_entries
from renown_streams.events.redactions import NO_REDACTIONS, Redactions
from renown_streams.ledger.format.heads import Heads, pack_states, unpack_states
from renown_streams.ledger.format.index import count_pages
from renown_streams.ledger.loaded_workers import LoadedWorkers
from renown_streams.ledger.model_input import build_model_input
from renown_streams.ledger.policy import compute_earliest_times
from renown_streams.ledger.precedence import find_erased_workers
from renown_streams.ledger.redaction import find_erased_employers, redact_entries
from renown_streams.ledger.versions import ResolvedVersions, resolve_versions
from renown_streams.native.byte_column import ByteColumn, stack_columns
from renown_streams.scoring.competency_lists import CompetencyLists, build_competency_lists
from renown_streams.scoring.rating_summary import RatingSummary
from renown_streams.scoring.update_plan import INITIAL_STATE, UpdatePlan, plan_updates
from renown_streams.scoring.worker_tiers import TierUpdate


class WorkerUpdate(NamedTuple):
    """Each stage's result. `tasks` is indexed by row, and the fields from `state` by worker."""

    stored: LoadedWorkers
    publish: bool
    versions: ResolvedVersions
    tasks: Tasks
    plan: UpdatePlan
    predictions: Predictions
    competency_lists: CompetencyLists
    tiers: TierUpdate
    state: ByteColumn
    estimate: Floats  # (workers, 3): score, low and high
    summary: RatingSummary
    previous_last_at: Ints  # the time of the last task that counted before the batch
    was_stale: Flags
    is_redacted: Flags  # a redaction changed a stored entry
    is_newly_erased: Flags  # by this batch
    has_unpublished_erasure: Flags  # by this batch or by a backfill

    def find_rescored_by_redaction(self) -> Flags:
        """Return the workers with no change whose score a redaction has moved."""
        if not self.is_redacted.any():
            return self.is_redacted
        has_moved: Flags = (self.stored.heads.fixed["estimate"] != self.estimate).any(axis=1)
        has_no_change: Flags = self.versions.workers["change_count"] == 0
        return self.is_redacted & has_moved & has_no_change & (self.plan.task_count > 0)

    def get_previous_scores(self) -> Floats:
        """Return the score in the change before each published change, or NaN."""
        worker = self.versions.changes["worker"]
        scores = self.predictions.estimates[self.plan.change_answer, 0]
        previous: Floats = self.stored.heads.fixed["published_score"][worker]
        is_same_worker = worker[1:] == worker[:-1]
        previous[1:][is_same_worker] = scores[:-1][is_same_worker]
        return previous


def update_workers(
    stored: LoadedWorkers,
    batch: Batch,
    model: Model,
    publish: bool,
    epoch: int = 0,
    redactions: Redactions = NO_REDACTIONS,
) -> WorkerUpdate:
    """Load the ledgers that `batch` needs into `stored`, insert its events and run `model`.

    With `publish`, each change is also scored, and lists its competencies for the store's `epoch`.
    `redactions` apply to the events and to the loaded ledgers.
    """
    entries = unpack_entries(batch.entry)
    has_erasure = find_erased_workers(entries, batch.worker, batch.worker_ids.size)
    needs_ledger = _find_required_ledgers(stored, batch, entries, model, publish)
    # A ledger must not have both an employer's id and their pseudonym.
    needs_ledger[batch.worker[find_erased_employers(redactions, entries.employer_id)]] = True
    stored.load_chunks(needs_ledger & ~has_erasure)

    heads = stored.heads
    task_count = heads.get_integers("tasks")
    is_erased = has_erasure | heads.fixed["erased"]
    is_pending = heads.fixed["pending"] | batch.republish
    was_stale = is_stale(heads, model) & ~is_erased
    needs_change = ((is_pending & ~is_erased) | (was_stale & (task_count > 0))) & publish

    rows, is_redacted = _collect_rows(stored, batch, entries, redactions, is_erased)
    versions = resolve_versions(
        *rows, batch.entry.size, needs_change, was_stale & publish, model.policy
    )
    versions.workers["edited"] |= is_redacted
    last_at = heads.fixed["last_at"]
    if was_stale.any():  # other tasks may have counted under the previous policy
        stale_values = versions.summarize_stored_tasks()
        task_count, last_at = np.where(was_stale, stale_values, (task_count, last_at))
    tasks = build_model_input(versions.entries, model.scales)
    plan = plan_updates(versions, task_count, stored.is_loaded, was_stale | is_redacted, publish)

    # Without `publish` a written head loses its list, which the worker's next change rebuilds.
    stored_lists = heads.competencies.keep_where(publish & ~was_stale & ~is_erased)
    lists = build_competency_lists(
        stored_lists, versions, plan, tasks, stored.is_loaded, len(model.competencies), epoch
    )
    origin = plan.run_origin
    is_resumed = (origin != INITIAL_STATE) & ~is_erased[origin]
    states, tier_states = (
        unpack_states(packed.take(origin).keep_where(is_resumed))
        for packed in (heads.state, heads.tier_state)
    )
    run = run_with_tiers(model, plan.program, tasks, states, tier_states, lists.table)
    predictions = run.predictions._replace(estimates=run.predictions.estimates.round(DECIMALS))

    is_newly_erased = has_erasure & ~heads.fixed["erased"]
    return WorkerUpdate(
        stored,
        publish,
        versions,
        tasks,
        plan,
        predictions,
        lists,
        TierUpdate.from_run(model, plan, run),
        pack_states(run.states).take(plan.final_run),
        predictions.estimates[plan.final_answer],
        _update_summary(stored, versions, tasks),
        last_at,
        was_stale,
        is_redacted,
        is_newly_erased,
        is_newly_erased | (is_erased & is_pending),
    )


def is_stale(heads: Heads, model: Model) -> Flags:
    """Return which `heads` have a state that `model`, with its current filter, did not compute."""
    has_other_code: Flags = heads.fixed["state_code"] != compute_state_code(model)
    return has_other_code & (heads.state.lengths > 0)


def _update_summary(
    stored: LoadedWorkers, versions: ResolvedVersions, tasks: Tasks
) -> RatingSummary:
    """Add the counted rows to each stored summary, or replace it if the ledger is loaded."""
    summary = RatingSummary.from_heads(stored.heads)
    summary.clear_workers(np.flatnonzero(stored.is_loaded))
    worker = np.arange(len(stored.is_loaded)).repeat(np.diff(versions.start))
    is_counted = versions.is_counted[versions.order]
    summary.add_tasks(worker[is_counted], versions.order[is_counted], versions.entries, tasks)
    return summary


def _find_required_ledgers(
    stored: LoadedWorkers, batch: Batch, entries: Entries, model: Model, publish: bool
) -> Flags:
    """Return which workers cannot be updated from their head and index alone."""
    heads = stored.heads
    entry_count = heads.get_integers("entry_count")
    max_entry_count = entry_count + np.bincount(batch.worker, minlength=len(entry_count))
    may_repartition = count_pages(max_entry_count) != count_pages(entry_count)
    needs_ledger: Flags = is_stale(heads, model) | may_repartition | heads.lack_summary
    if publish:
        # Pending changes and missing competency lists are computed from the ledger.
        lacks_list = (heads.competencies.lengths == 0) & (entry_count > 0)
        needs_ledger |= heads.fixed["pending"] | batch.republish | lacks_list
    at = compute_earliest_times(entries, model.policy)
    is_appendable = stored.find_appendable_events(batch.worker, at, entries.task_id)
    needs_ledger[batch.worker[~is_appendable]] = True
    return needs_ledger


def _collect_rows(
    stored: LoadedWorkers, batch: Batch, entries: Entries, redactions: Redactions, is_erased: Flags
) -> tuple[tuple[ByteColumn, Entries, Ints], Flags]:
    """Append the loaded ledgers to `batch`, whose events are `entries`, and apply `redactions`.

    Return the rows as `resolve_versions` takes them, and the workers whose ledger that changed.
    """
    packed, worker = batch.entry, batch.worker
    if stored.is_loaded.any():
        stored_worker, stored_entries = stored.get_entries()
        packed = stack_columns(packed, stored_entries)
        entries = unpack_entries(packed)
        worker = np.concatenate((worker, stored_worker))
    packed, is_changed = redact_entries(redactions, batch.worker_ids, worker, packed)
    is_redacted = np.zeros(len(is_erased), np.bool_)
    if is_changed.any():
        entries = unpack_entries(packed)
        is_changed[: batch.entry.size] = False
        is_redacted[worker[is_changed]] = True
    return (packed, entries, np.where(is_erased[worker], len(is_erased), worker)), is_redacted
