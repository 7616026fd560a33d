"""An updater's policy: seeding, recovery and warnings."""

from dataclasses import replace

from renown_models.policy_file import parse_policy
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from tests.streams.examples import SCALE, build_task
from tests.streams.updater.memory_market import ShardedStore, fit_other_model, run_in_memory

POLICY = parse_policy({"outcomes": {"no_show": {"imputed_rating": 1}}})
SEED = StoreSeed(scale=SCALE, policy=POLICY)


@run_in_memory
async def test_lost_store_gets_the_recorded_model_with_its_policy(market):
    market.start(seed=SEED)
    market.send([build_task(rating=None, outcome="no_show")])
    await market.wait_until_idle()
    assert market.read_scores().keys() == {"w"}
    metadata = StoreMetadata.open(market.store, StoreSeed())
    model = metadata.prepare_model(fit_other_model(), None)
    model_id = metadata.switch_model(model, [metadata.model_id]).model_id
    await market.wait_until_idle()
    scores = market.read_scores()
    for seed in (SEED, replace(SEED, policy=None)):
        await market.kill_all()
        market.store = ShardedStore()
        market.start(seed=seed)
        await market.wait_until_idle()
        assert StoreMetadata.read(market.store).model_id == model_id
        assert market.read_scores() == market.read_downstream()[0] == scores


@run_in_memory
async def test_other_policy_and_second_currency_are_logged(market, caplog):
    StoreMetadata.open(market.store, StoreSeed(scale=SCALE))
    market.start(seed=SEED)
    for day, currency in enumerate(["usd", "usd", "jpy", "jpy"]):
        market.send([build_task("w", day, 5, day, amount=10, currency=currency)])
        await market.wait_until_idle()
        assert caplog.text.count("have no exchange rates") == (currency == "jpy")
    assert "has no policy, and --policy only seeds a new store" in caplog.text
    assert not StoreMetadata.read(market.store).model.policy
