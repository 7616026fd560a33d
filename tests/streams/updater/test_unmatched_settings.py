from renown_streams.ingest.mapping import Mapping
from tests.streams.examples import build_task, generate_tasks
from tests.streams.updater.memory_market import run_in_memory


@run_in_memory
async def test_a_setting_shows_in_the_log_and_the_metrics_until_it_matches(market, caplog):
    process = market.start(mapping=Mapping(fields={"text": "note"}, only={"kind": ("review",)}))

    async def send_and_list_unmatched(events):
        market.send(events)
        await market.wait_until_idle()
        [gauge] = process.updater.services.metrics.unmatched.collect()
        return [sample.labels["setting"] for sample in gauge.samples if sample.value]

    payments = [event | {"kind": "payment"} for event in generate_tasks(50)]
    assert (
        await send_and_list_unmatched(payments)
        == await send_and_list_unmatched(payments)
        == ["--only"]
    )
    assert caplog.text.count("--only kind=review leaves none") == 1 and "payment" not in caplog.text
    assert await send_and_list_unmatched([build_task(kind="review", notes="good")]) == [
        "--field text=note"
    ]
    assert "did you mean 'notes'?" in caplog.text
    assert await send_and_list_unmatched([build_task(task_id=2, kind="review", note="good")]) == []


@run_in_memory
async def test_a_value_map_is_reported_only_after_more_records_than_a_path(market, caplog):
    market.start(mapping=Mapping(value_maps={"employer_id": {"0": ""}}))
    tasks = generate_tasks(200)
    for events, is_reported in ((tasks[:199], False), (tasks[199:], True)):
        market.send(events)
        await market.wait_until_idle()
        assert ("[value_maps.employer_id]" in caplog.text) == is_reported
