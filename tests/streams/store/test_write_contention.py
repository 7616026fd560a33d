"""A backfill of one worker who gets a live event during every attempt to write them."""

from concurrent.futures import ThreadPoolExecutor, wait

from renown_streams.engine import apply as apply_module
from scripts.harness.stored_scores import read_stored_scores
from tests.streams.examples import apply_events, build_task, compute_replayed_scores, generate_tasks


def test_the_backfill_finishes_and_keeps_no_failed_attempt(metadata, other_writer, monkeypatch):
    history = generate_tasks(3000, workers=1)
    live = []
    writes = []
    update_workers = apply_module.update_workers

    def update_with_concurrent_write(stored, batch, model, publish, *arguments):
        if not publish:
            assert len(live) < 10, "the backfill is starved"
            live.append(build_task("w0", f"live{len(live)}", day=100 + len(live)))
            writes.append(updater.submit(apply_events, other_writer, live[-1:]))
            # The live write blocks once the backfill has reserved the shard.
            wait(writes, 60 if len(live) <= apply_module.ATTEMPTS_BEFORE_RESERVING else 0.05)
        return update_workers(stored, batch, model, publish, *arguments)

    with ThreadPoolExecutor(1) as updater, monkeypatch.context() as patch:
        patch.setattr(apply_module, "update_workers", update_with_concurrent_write)
        result = apply_events(metadata, history, publish=False)
    assert result.write_conflict_count >= 2 and len(result.updates) == 1
    assert all(write.result().outcomes["applied"] == 1 for write in writes)
    assert read_stored_scores(metadata) == compute_replayed_scores(history + live)
