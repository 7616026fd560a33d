from tests.streams.examples import build_task
from tests.streams.updater.memory_market import DEAD_LETTERS, run_in_memory

LOWER = "3f2b8c1e-7a4d-4e9b-a6c5-0d1e2f3a4b5c"
OTHER_UPPER = "9D8C7B6A-1111-4222-8333-ABCDEFABCDEF"


@run_in_memory
async def test_second_spelling_of_a_stored_uuid_is_dead_lettered(market):
    accepted = [build_task(LOWER, "a"), build_task(OTHER_UPPER, "b"), build_task("w", LOWER)]
    process = market.start()
    market.send(accepted)
    await market.wait_until_idle()
    market.send([build_task(LOWER.upper(), "c"), build_task("w", LOWER.upper(), day=1)])
    await market.wait_until_idle()
    await process.stop()
    market.start()
    market.send([build_task(OTHER_UPPER.lower(), "d")])
    await market.assert_converges_to(accepted)
    letters = market.kafka.get_records(DEAD_LETTERS)
    reasons = sorted(dict(letter.headers)["renown.error.reason"].decode() for letter in letters)
    assert [reason.rpartition(": ")[0] for reason in reasons] == [
        "task_id: is a UUID in upper case that the store has in lower case",
        "worker_id: is a UUID in lower case that the store has in upper case",
        "worker_id: is a UUID in upper case that the store has in lower case",
    ]
