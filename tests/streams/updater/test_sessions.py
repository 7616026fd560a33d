"""Publishing, rejected records, probes and `verify`, in memory."""

import asyncio
import json

import pytest

from renown_models.errors import RenownError
from renown_streams.events.headers import OMITTED, REDRIVEN
from renown_streams.ingest.mapping import Mapping
from renown_streams.kafka.interface import KafkaUnavailableError, Partition
from renown_streams.kafka.redrive import DeadLetter
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from renown_streams.updater.options import UpdaterOptions
from renown_streams.updater.verify import verify_topics
from tests.streams.examples import apply_events, build_erasure, build_task, generate_tasks
from tests.streams.updater.memory_market import CHANGES, DEAD_LETTERS, run_in_memory

EVENTS = generate_tasks(40, workers=5)
INVALID_EVENTS = [build_task("w", number, rating=80) for number in range(150)]


async def find_differences(market, repair=False):
    result = await verify_topics(market.kafka, CHANGES, market.store, repair=repair)
    return {worker: problem for worker, problem, _ in result.differences}


def forge_change(market, worker, **fields):
    change = market.read_changes("w0")[-1] | {"worker_id": worker} | fields
    market.kafka.produce(CHANGES, worker.encode(), json.dumps(change).encode())


@run_in_memory
async def test_an_outage_pauses_and_commits_nothing(market):
    process = market.start()
    await market.wait_until_idle()
    market.kafka.error = KafkaUnavailableError("the broker is down")
    market.send(EVENTS)
    await asyncio.sleep(200)
    assert process.updater.health.check_readiness() and not process.updater.health.check_liveness()
    assert not any(offset for offset, _ in market.kafka.offsets["renown"].values())
    market.kafka.error = None
    await market.assert_converges_to(EVENTS)


@run_in_memory
async def test_persistent_rejection_stops_the_updater_and_loses_nothing(market):
    market.kafka.create_topic(CHANGES, 1, {"max.message.bytes": 10})
    market.send(EVENTS)
    assert "stopped after 60 s" in await market.start().wait_for_failure(70)
    market.kafka.settings[CHANGES].clear()
    market.start()
    await market.assert_converges_to(EVENTS)
    assert len(market.read_changes()) == len(EVENTS)


@run_in_memory
async def test_an_old_outbox_entry_of_an_erased_worker_is_not_sent(market):
    apply_result = apply_events(
        StoreMetadata.open(market.store, market.options.seed),
        [build_task("gone"), build_task("kept")],
    )
    saved = market.store.read_outbox_entry(*apply_result.outbox[0])
    market.start()
    market.send([build_erasure("gone")])
    await market.wait_until_idle()
    before = market.read_changes("gone")
    market.store._shard_stores[0]._db.execute("INSERT INTO outbox VALUES ('0', ?)", [saved])
    await market.wait_until_idle()
    assert market.read_changes("gone") == before and len(market.read_changes("kept")) == 2


@run_in_memory
async def test_a_change_that_is_overtaken_by_a_tombstone_is_followed_by_another(market):
    market.start()
    market.start()
    await market.wait_until_idle()
    send = market.kafka.send
    delayed = asyncio.Event()

    async def send_slowly(topic, messages):
        if topic == CHANGES and not delayed.is_set():
            delayed.set()
            await asyncio.sleep(1)
        return await send(topic, messages)

    market.kafka.send = send_slowly
    market.send([build_task()], partition=0)
    await delayed.wait()
    market.send([build_erasure()], partition=1)
    await market.wait_until_idle()
    assert [c and c["cause"] for c in market.read_changes()] == ["erased", None, "completed", None]


@run_in_memory
async def test_a_record_too_large_for_the_dead_letters_is_named_there(market):
    market.kafka.create_topic(DEAD_LETTERS, 1, {"max.message.bytes": 100})
    market.send([b"x" * 200, b"{", *EVENTS], partition=0)
    market.start()
    await market.assert_converges_to(EVENTS)
    intact, stub = market.kafka.get_records(DEAD_LETTERS)
    assert intact.value == b"{" and (OMITTED, b"200") in stub.headers
    assert "offset 0" in DeadLetter.parse(stub).origin and DeadLetter.parse(stub).original is None


@pytest.mark.parametrize(
    "later", [INVALID_EVENTS, [build_task("w", n, rating=None) for n in range(600)]]
)
@run_in_memory
async def test_verified_settings_do_not_stop_the_updater_after_a_restart(market, later):
    later = [{name: value for name, value in e.items() if value is not None} for e in later]
    market.send(EVENTS)
    market.start()
    await market.wait_until_idle()
    await market.kill_all()
    market.send(later, partition=0)
    mapping = Mapping(fields={"rating": "stars"}, time_zone="Asia/Tokyo")
    if later[0].get("rating") is None:
        assert "--field rating=PATH" in await market.start(mapping=mapping).wait_for_failure()
    market.start()
    await market.wait_until_idle()
    more = generate_tasks(5, first=40)
    market.send(more)
    await market.assert_converges_to(EVENTS + more)


@run_in_memory
async def test_a_redrive_never_stops_the_updater_but_a_wrong_setting_does(market):
    market.send(INVALID_EVENTS, headers=[REDRIVEN])
    process = market.start()
    await market.wait_until_idle()
    assert len(market.kafka.get_records(DEAD_LETTERS)) == len(INVALID_EVENTS)
    market.send(INVALID_EVENTS)
    assert "outside the scale" in await process.wait_for_failure()
    assert len(market.kafka.get_records(DEAD_LETTERS)) == len(INVALID_EVENTS)


@pytest.mark.parametrize("timestamp", [-1, None])
@run_in_memory
async def test_record_without_a_timestamp_is_validated_against_the_clock(market, timestamp):
    market.send([*EVENTS, build_task(day=100_000)], timestamp=timestamp)
    market.start()
    await market.assert_converges_to(EVENTS)
    [letter] = market.kafka.get_records(DEAD_LETTERS)
    assert "a day ahead" in DeadLetter.parse(letter).reason


def test_topics_must_differ():
    with pytest.raises(RenownError, match="must all differ"):
        UpdaterOptions("", "", StoreSeed(), topics=("reputation.changes.control",))


@pytest.mark.parametrize("is_updater_running", [False, True])
@run_in_memory
async def test_verify_finds_each_kind_of_difference_and_repairs_it(market, is_updater_running):
    market.send([*EVENTS, build_erasure("w4")])
    updater = market.start()
    await market.wait_until_idle()
    if not is_updater_running:
        await updater.stop()
    assert await find_differences(market) == {}
    for log in (market.kafka.logs[Partition(CHANGES, number)] for number in range(2)):
        log.records = [record for record in log.records if record.key != b"w1"]
    forge_change(market, "w2", epoch=5, score=1.0)
    forge_change(market, "stranger")
    forge_change(market, "w4", version=99)
    market.kafka.produce(CHANGES, b"w3", None)
    market.kafka.produce(CHANGES, b"\xff", b"junk")
    result = await find_differences(market)
    assert result.keys() == {"w1", "w2", "w3", "w4", "stranger"}
    assert "no change" in result["w1"] and "1.0 on" in result["w2"]
    assert await find_differences(market, repair=True) == result
    assert await find_differences(market) == {}
    for log in market.kafka.logs.values():
        log.history = [record for record in log.history if record.value != b"junk"]
    more = generate_tasks(20, workers=5, first=40)
    market.send(more)
    market.start()
    await market.assert_converges_to([*EVENTS, *more, build_erasure("w3"), build_erasure("w4")])


@run_in_memory
async def test_verify_ignores_in_flight_changes(market):
    async def send_events():
        for event in generate_tasks(300, workers=5):
            market.send([event])
            await asyncio.sleep(0.005)

    market.start()
    market.start()
    await market.wait_until_idle()
    streaming = asyncio.create_task(send_events())
    while not streaming.done():
        assert await find_differences(market) == {}


@run_in_memory
async def test_verify_distinguishes_expired_from_missing_changes(market):
    market.send(EVENTS)
    market.start()
    await market.wait_until_idle()
    for log in (market.kafka.logs[Partition(CHANGES, number)] for number in range(2)):
        log.delete_before(log.end)
    result = await verify_topics(market.kafka, CHANGES, market.store, repair=True)
    assert (len(result.expired), result.differences) == (5, [])
    await market.assert_converges_to(EVENTS)


@run_in_memory
async def test_verify_does_not_repair_from_a_restored_store(market):
    updater = market.start()
    await market.wait_until_idle()
    backup = market.store.snapshot()
    market.send(EVENTS)
    await market.wait_until_idle()
    await updater.stop()
    market.store.restore(backup, restart=False)
    assert len(await find_differences(market)) == 5
    with pytest.raises(RenownError, match="nothing was repaired"):
        await find_differences(market, repair=True)
