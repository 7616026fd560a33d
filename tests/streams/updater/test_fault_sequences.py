"""Random sequences of faults through real updaters in memory. After each, every guarantee holds.

RENOWN_BAD_DAYS=N runs N sequences. A failure names its seed, which fixes faults and timing.
"""

import asyncio
import json
import logging
import os
import random
import re
from collections import Counter
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cache
from itertools import product, starmap
from operator import itemgetter
from types import SimpleNamespace

from renown_models import model_file
from renown_models.errors import RenownError
from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.model_file import compute_model_id
from renown_models.policy_file import parse_policy
from renown_models.scale import RatingScales
from renown_streams.engine import commits
from renown_streams.events import batch
from renown_streams.events.headers import build_canonical_headers
from renown_streams.events.subjects import get_id_key
from renown_streams.ingest.decoder import Decoder
from renown_streams.ingest.mapping import Mapping
from renown_streams.kafka.interface import KafkaUnavailableError, Partition
from renown_streams.outage import OutageError
from renown_streams.store.metadata import StoreChangedError, StoreMetadata, StoreSeed
from renown_streams.updater.data_loss import DataLostError
from renown_streams.updater.last_records import POLL_INTERVAL_SECONDS
from renown_streams.updater.progress import Progress, build_input_key, index_latest_input_keys
from renown_streams.updater.truncation import CHECK_INTERVAL_SECONDS
from renown_streams.updater.verify import verify_topics
from scripts.harness.stored_scores import find_erased_workers_in_joins, read_stored_bytes
from tests.streams.examples import (
    DECODER,
    SCALE,
    build_employer_erasure,
    build_erasure,
    build_order,
    build_review,
    build_task,
    build_text_erasure,
    build_void,
    compute_replayed_scores,
)
from tests.streams.updater.memory_kafka import run_with_virtual_clock
from tests.streams.updater.memory_market import (
    CHANGES,
    CONTROL,
    PROFILES,
    TOPIC,
    MemoryMarket,
    Process,
    ShardedStore,
    fit_other_model,
)

SEQUENCE_COUNT = int(os.environ.get("RENOWN_BAD_DAYS", 500))
SEQUENCES_PER_MARKET = 5
REDACTION_TYPES = ("employer.erased", "task.text_erased")
SWAPPED = Mapping({"worker_id": "employer_id", "employer_id": "worker_id"})
OUTCOMES = ("done", "done", "no_show", "test_order")
POLICIES = (
    {},
    {"outcomes": {"no_show": {"imputed_rating": 1}, "test_order": "ignore"}},
    {"outcomes": {"no_show": "ignore"}, "aliases": {"categories": {"mobile": "apps"}}},
)


@cache
def get_model(model_index, policy_index):
    """Return one of three fitted models, or the built-in one for index 3, with a policy."""
    is_fitted = model_index < 3
    model = (
        fit_other_model(model_index) if is_fitted else create_built_in_model(RatingScales(SCALE))
    )
    return replace(model, policy=parse_policy(POLICIES[policy_index]))


class Operator:
    """`events` are all that the store should hold, unless a loss was accepted with no log."""

    FAULTS = (
        *("kill", "stop", "restart_store", "restore", "restore", "empty_store", "replace_store"),
        *("reset_offsets", "change_group", "recreate_topic", "expire_records", "compact"),
        *("lose_reply", "disconnect_broker", "backfill", "change_model", "back_up"),
        *("truncate_input", "truncate_outputs", "expire_changes", "compact_changes"),
        "run_second_store",
    )

    def __init__(self, seed, counts):
        self.rng = random.Random(seed)
        self.counts = counts
        self.market = MemoryMarket(shards=self.rng.choice([1, 1, 2]))
        self.updater_count = self.rng.choice([1, 1, 2])
        self.has_parts = seed % 2 == 1
        self.has_redactions = seed % 5 < 2
        self.redacted_texts = set()
        self.has_policies = seed % 3 == 0
        self.events = []
        self.logs = {}
        self.backups = []
        self.options = {"profiles_topic": self.rng.choice([None, None, PROFILES])}
        self.model = None
        self.is_complete = True
        self.scored_before_erasure = {}
        self.has_unnoticed_truncation = False
        self.purge_epoch = 0
        self.erased_clients = set()

    async def run_fault_sequence(self):
        for fault in self.rng.choices(self.FAULTS, k=self.rng.randint(1, 4)):
            if self.rng.random() < 0.6:
                self.send(self.generate_events())
            await asyncio.sleep(self.rng.choice([0, 0.03, 0.3]) * self.rng.random())
            await getattr(self, fault)()
            self.counts[fault] += 1
            if self.rng.random() < 0.5:
                await self.follow_instructions()
        await self.recover()
        await self.confirm_purge()
        self.assert_guarantees()

    def assert_guarantees(self):
        scores = self.market.read_scores()
        downstream, erased = self.market.read_downstream()
        current = {
            c["worker_id"]
            for c in self.market.read_changes()
            if c and c["epoch"] >= self.purge_epoch
        }
        assert {worker: downstream[worker] for worker in downstream.keys() & current} == scores
        assert erased <= self.get_erased_workers()
        assert not find_erased_workers_in_joins(self.market.store)
        self.assert_redactions_persist()
        if not any(log.first for log in self.market.kafka.get_logs(CHANGES).values()):
            changes = [c for c in self.market.read_changes() if c and not c["is_recovery"]]
            changes.sort(key=itemgetter("epoch", "version"))
            notified = {change["worker_id"]: change["score"] for change in changes}
            assert {w: notified[w] for w in scores} == {w: scores[w][0] for w in scores}
        assert not erased & scores.keys()
        for worker in erased:
            scored = [c for c in self.market.read_changes(worker) if c and c["cause"] != "erased"]
            assert self.scored_before_erasure.setdefault(worker, scored) == scored
        if self.options["profiles_topic"]:
            profiles = self.market.read_profiles()
            profile_scores = {
                w: (p["score"], p["low"], p["high"], p["tasks"]) for w, p in profiles.items()
            }
            assert {
                worker: values for worker, values in profile_scores.items() if values[3]
            } == scores
            assert not erased & profiles.keys()
        if self.is_complete:
            events = [e for e in self.events if e.get("type") not in REDACTION_TYPES]
            assert scores == compute_replayed_scores(
                events, StoreMetadata.read(self.market.store).model
            )
        assert self.model in (None, StoreMetadata.read(self.market.store).model_id)
        self.model = StoreMetadata.read(self.market.store).model_id

    def assert_redactions_persist(self):
        """A text names its employer and its task. A lost event may never have taken effect."""
        for event in self.events if self.is_complete else ():
            if event.get("type") == "employer.erased":
                self.redacted_texts.add(f"by {event['employer_id']}.")
            elif event.get("type") == "task.text_erased":
                self.redacted_texts.add(f"on {event['worker_id']} {event['task_id']}.")
        stored = read_stored_bytes(self.market.store)
        assert not [text for text in self.redacted_texts if text.encode() in stored]
        self.counts["redactions"] += len(self.redacted_texts)

    async def recover(self):
        for _ in range(600):
            await self.follow_instructions()
            await asyncio.sleep(0.1)
            if len(self.market.running) == self.updater_count and self.market.is_idle():
                self.has_unnoticed_truncation = False
                return await asyncio.sleep(0.02)
        raise AssertionError("the updaters are not idle after 60 s")

    async def recover_from_truncation(self):
        """Deleting a truncated partition's records before an updater sees them hides the loss."""
        if self.has_unnoticed_truncation:
            await self.recover()

    async def confirm_purge(self):
        """Follow the instruction that `verify` gives if lost workers' changes have expired."""
        control = self.market.running[0].updater.services.control
        await control.refresh()
        if control.purge_epoch:
            self.counts["purges"] += 1
            self.purge_epoch = control.purge_epoch
            comparison = await verify_topics(
                self.market.kafka,
                CHANGES,
                self.market.store,
                repair=False,
                purged_epoch=self.purge_epoch,
            )
            assert not (comparison.differences or comparison.purge_epoch), comparison.differences

    def get_erased_workers(self):
        return {e["worker_id"] for e in self.events if e.get("type") == "worker.erased"}

    async def follow_instructions(self):
        """Restart what has stopped. An option that was once needed is left set."""
        for process in [p for p in self.market.processes if p.task.done()]:
            self.market.processes.remove(process)
            error = not process.task.cancelled() and process.task.exception()
            if isinstance(error, DataLostError):
                await self.replay_missing_data(str(error))
            elif "give its file as --model" in str(error):
                self.restore_model_file(str(error))
            elif "is empty" in str(error):
                assert not process.updater, "the store was emptied after the startup checks"
            elif error and not isinstance(error, OutageError):  # an outage is fatal only at startup
                raise error
        while len(self.market.running) < self.updater_count:
            self.market.start(**self.options)

    async def replay_missing_data(self, message):
        self.counts["stops"] += 1
        for name in re.findall(r"\((\S+)\): run `renown replay`", message):
            await self.replay(self.logs[name], name)
        if "offsets " in message.partition(". If that")[0]:
            if self.rng.random() < 0.7:
                await self.replay(list(self.events), f"all{len(self.logs)}")
            else:
                self.is_complete = False
            self.options |= {"accept_loss": True, "loss_id": message.split()[-1]}

    def restore_model_file(self, message):
        """Supply the model file that shard 0 has lost and no updater has restored yet."""
        for model in starmap(get_model, product(range(4), range(len(POLICIES)))):
            if compute_model_id(model) in message:
                with suppress(RenownError):
                    StoreMetadata.open(self.market.store, StoreSeed(model))

    def generate_events(self):
        events = []
        for _ in range(self.rng.randint(1, 4)):
            worker = f"w{self.rng.randrange(8)}"
            name = f"t{self.rng.randrange(6)}"
            rated = build_task(worker, name, self.rng.randint(1, 5), self.rng.randrange(9))
            rated["employer_id"] = f"w{self.rng.randrange(8)}"  # both sides share their ids
            # As in an export, so that a log of lost records orders versions as their topic did.
            rated["record_order"] = len(self.events) + len(events)
            if self.has_policies:
                rated |= self.generate_outcome()
                rated |= {"rating": None} if self.rng.random() < 0.4 else {}
            if self.has_redactions:
                rated["text"] = f"by {rated['employer_id']}. on {worker} {name}."
            kinds = [
                rated,
                rated | {"revision": 1},
                build_void(worker, name),
                build_erasure(worker),
            ]
            events += self.rng.choices(kinds, [14, 3, 2, 1])
            if self.has_redactions and self.rng.random() < 0.15:
                erasure = build_employer_erasure(f"w{self.rng.randrange(8)}")
                events += self.rng.choices([erasure, build_text_erasure(worker, name)], [3, 1])
            if self.has_parts and self.rng.random() < 0.6:
                events.append(self.generate_part(worker, len(self.events) + len(events)))
        return events

    def generate_outcome(self):
        category = self.rng.choice(["apps", "mobile"])
        return {"outcome": self.rng.choice(OUTCOMES), "category": category}

    def generate_part(self, worker, record_order):
        """Return an order of `worker`, or a review or its withdrawal, which name no worker."""
        task_id = f"t{self.rng.randrange(4, 10)}"  # two of these are also whole tasks
        review = build_review(task_id, self.rng.randint(1, 5), self.rng.randrange(9, 11))
        withdrawal = {
            "type": "task.rating_withdrawn",
            "task_id": task_id,
            "rated_at": review["rated_at"],
        }
        fields = self.generate_outcome() if self.has_policies else {}
        kinds = [build_order(worker, task_id, self.rng.randrange(9), **fields), review, withdrawal]
        return self.rng.choices(kinds, [5, 4, 1])[0] | {"record_order": record_order}

    def send(self, events):
        self.events += events
        self.market.send(events, partition=self.rng.choice([None, 0, 1]))

    async def replay(self, events, name):
        self.logs[name] = events
        while True:
            try:
                return await self.market.replay(events, name, report=True)
            except OutageError, StoreChangedError:
                await asyncio.sleep(0.1)
            except RenownError as error:
                assert "give its file as --model" in str(error)
                self.restore_model_file(str(error))

    def read_recorded_offsets(self):
        """Return the control topic's highest checkpoint for each input partition."""
        kafka = self.market.kafka
        progress = Progress()
        for record in kafka.get_records(CONTROL):
            if record.key.startswith(b"progress:"):
                progress = progress.merge(Progress.model_validate_json(record.value))
        partitions = [Partition(TOPIC, number) for number in range(2)]
        keys = {p: build_input_key(kafka.topic_metadata[TOPIC].id, p) for p in partitions}
        latest_keys = index_latest_input_keys(progress.inputs)
        return {
            p: progress.inputs[latest_keys[k]].max_checkpoint if k in latest_keys else 0
            for p, k in keys.items()
        }

    def resend(self, records):
        for record in records:
            self.market.kafka.produce(TOPIC, record.key, record.value, record.headers)

    async def kill(self):
        for process in self.market.running[: self.rng.randint(1, 2)]:
            await process.kill()

    async def stop(self):
        for process in self.market.running:
            if process.updater:
                process.updater.stop()
                await asyncio.wait([process.task])

    async def back_up(self):
        self.backups.append(self.market.store.snapshot())

    async def restart_store(self):
        self.market.store.restore(self.market.store.snapshot())

    async def restore(self):
        if self.backups:
            self.market.store.restore(self.rng.choice(self.backups), self._choose_shards())

    async def empty_store(self):
        self.market.store.restore(None, self._choose_shards(), restart=self.rng.random() < 0.5)

    async def replace_store(self):
        await self.market.kill_all()
        self.market.store = ShardedStore(self.rng.choice([1, 2]))
        self.backups = []

    async def reset_offsets(self):
        self.market.kafka.offsets.clear()

    async def change_group(self):
        await self.market.kill_all()
        self.options["group"] = f"g{self.rng.random()}"

    async def recreate_topic(self):
        await self.recover_from_truncation()
        logs = self.market.kafka.logs
        unknown = [
            r
            for p, offset in self.read_recorded_offsets().items()
            for r in logs[p].get_range(offset, logs[p].end)
        ]
        if any(logs[p].first > offset for p, offset in self.read_recorded_offsets().items()):
            return
        await self.market.kill_all()
        self.market.kafka.create_topic(TOPIC, 2)
        self.resend(unknown)

    async def expire_records(self):
        await self.recover_from_truncation()
        self.market.expire_input_records()

    async def compact(self):
        """Compact the control topic, and the input topic below its recorded checkpoints."""
        await self.recover_from_truncation()
        control = self.market.kafka.logs[Partition(CONTROL, 0)]
        control.compact(control.end)
        await self.market.kill_all()
        self.market.kafka.settings[TOPIC]["cleanup.policy"] = "compact"
        for partition, reached in self.read_recorded_offsets().items():
            self.market.kafka.logs[partition].compact(reached)

    async def truncate_input(self):
        """Lose an input partition's tail. The producer sends again what no updater has recorded."""
        await self.recover_from_truncation()
        partition = Partition(TOPIC, self.rng.randrange(2))
        log = self.market.kafka.logs[partition]
        if self.rng.random() < 0.5:
            await self.market.kill_all()
        end = self.rng.randint(max(log.first, log.end - 8), log.end)
        unknown = log.get_range(max(end, self.read_recorded_offsets()[partition]), log.end)
        self.market.kafka.truncate(partition, end)
        self.has_unnoticed_truncation = True
        self.resend(unknown)
        for _ in range(self.rng.randrange(4)):
            self.send(self.generate_events())
        if self.market.running:  # which must outlive one check of its fingerprints
            await asyncio.sleep(CHECK_INTERVAL_SECONDS + 0.1)

    async def truncate_outputs(self):
        """Lose what some of the updaters' own topics received last, while the store is intact."""
        kafka = self.market.kafka
        await self.recover()
        names = [name for name in (CHANGES, CONTROL, PROFILES) if name in kafka.topic_metadata]
        topics = self.rng.sample(names, self.rng.randint(1, len(names)))
        ends = {p: log.end for topic in topics for p, log in kafka.get_logs(topic).items()}
        self.send(self.generate_events())
        await self.backfill()
        await self.recover()
        if self.rng.random() < 0.5:
            await self.market.kill_all()
        for partition, end in ends.items():
            kafka.truncate(partition, end)
        self.send(self.generate_events())
        await self.recover()

    async def expire_changes(self):
        for log in self.market.kafka.get_logs(CHANGES).values():
            log.delete_before(log.end)

    async def compact_changes(self):
        """Compact the changes topic after its lag. A new consumer must then agree too."""
        await self.recover()
        scores = self.market.read_scores()
        if changes := [
            r for r in self.market.kafka.get_history(CHANGES) if r.key.decode() in scores
        ]:
            repeat = self.rng.choice(changes)  # as from an updater that was frozen in mid-send
            self.market.kafka.produce(CHANGES, repeat.key, repeat.value)
        await asyncio.sleep(2 * POLL_INTERVAL_SECONDS + 1)
        for log in self.market.kafka.get_logs(CHANGES).values():
            log.compact(log.end)
        retained = {record.key.decode() for record in self.market.kafka.get_records(CHANGES)}
        expected = {worker: scores[worker] for worker in retained & scores.keys()}
        assert self.market.read_downstream(is_new=True)[0] == expected

    async def run_second_store(self):
        """Run a shadow store or a client store on the input, and erase a party of each subject."""
        kafka = self.market.kafka
        subject = self.rng.choice(["worker", "client"])
        name = f"second{self.rng.random()}"
        second = SimpleNamespace(kafka=kafka, store=ShardedStore(1, name))
        options = replace(self.market.options, group=name, changes_topic=name)
        if subject == "client":
            options = replace(
                options, mapping=SWAPPED, seed=StoreSeed(scale=SCALE, subject=subject)
            )
        ids = {"worker": f"w{self.rng.randrange(7, 12)}", "client": f"w{self.rng.randrange(8)}"}
        self.events.append(build_erasure(ids["worker"]))
        self.erased_clients.add(ids["client"])
        for erased_subject, party in ids.items():
            value = json.dumps({"type": "worker.erased", get_id_key(erased_subject): party})
            headers = build_canonical_headers(erased_subject)
            kafka.produce(TOPIC, party.encode(), value.encode(), headers)
        process = Process(second, options)
        ends = {partition: (log.end, "") for partition, log in kafka.get_logs(TOPIC).items()}
        while kafka.offsets.get(name) != ends:
            await asyncio.sleep(0.1)
            assert not process.task.done(), process.task.exception()
        await process.kill()
        erased = {record.key.decode() for record in kafka.get_records(name) if not record.value}
        assert ids[subject] in erased
        assert erased <= (self.erased_clients if subject == "client" else self.get_erased_workers())
        del kafka.topic_metadata[name]

    async def lose_reply(self):
        self.market.store.commits_until_failure = self.rng.randrange(4)

    async def disconnect_broker(self):
        self.market.kafka.error = KafkaUnavailableError("the broker is down")
        await asyncio.sleep(self.rng.choice([0.005, 0.3]))
        self.market.kafka.error = None

    async def backfill(self):
        events = self.generate_events()
        self.events += events
        await self.replay(events, f"log{len(self.logs)}")

    async def change_model(self):
        """Switch model or policy. A restore can undo that until an updater has recorded it."""
        self.model = None
        with suppress(RenownError):  # the command may fail with an error
            metadata = StoreMetadata.open(self.market.store, StoreSeed(scale=SCALE))
            policy_index = self.rng.randrange(len(POLICIES)) if self.has_policies else 0
            model = get_model(self.rng.randrange(4 if policy_index else 3), policy_index)
            metadata.switch_model(model, [metadata.model_id])

    def _choose_shards(self):
        return self.rng.choice([None, [self.rng.randrange(self.market.store.shard_count)]])


async def run_seed(seed, counts):
    operator = Operator(seed, counts)
    if operator.has_policies:
        await operator.change_model()
    operator.send(operator.generate_events())
    await operator.recover()
    for _ in range(SEQUENCES_PER_MARKET):
        await operator.back_up()
        await operator.run_fault_sequence()
    await operator.market.kill_all()


def test_downstream_matches_the_store_and_erasures_persist_after_any_fault_sequence(
    caplog, monkeypatch
):
    caplog.set_level(logging.CRITICAL)
    # Checking the same models and building the same decoder would take a third of the time.
    monkeypatch.setattr(model_file, "loads", cache(model_file.loads))
    decoder = copy(DECODER)  # updaters set its private scale
    client_decoder = Decoder(RatingScales(SCALE), SWAPPED, "client")
    monkeypatch.setattr(
        "renown_streams.updater.updater.Decoder",
        lambda *arguments: client_decoder if "client" in arguments else decoder,
    )
    counts = Counter()
    default_sizes = (batch.MAX_BATCH_BYTES, commits.COMMIT_BYTES)
    for seed in range(SEQUENCE_COUNT // SEQUENCES_PER_MARKET):
        # Every fourth seed splits batches into tiny sub-batches and commits, as in a backlog.
        batch_bytes, commit_bytes = (1500, 1000) if seed % 4 == 3 else default_sizes
        monkeypatch.setattr(batch, "MAX_BATCH_BYTES", batch_bytes)
        monkeypatch.setattr(commits, "COMMIT_BYTES", commit_bytes)
        try:
            run_with_virtual_clock(run_seed(seed, counts), seed)
        except Exception as error:
            error.add_note(f"with the seed {seed}")
            raise
    assert all(counts[kind] for kind in (*Operator.FAULTS, "stops", "purges", "redactions"))
