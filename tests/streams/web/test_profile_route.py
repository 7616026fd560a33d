"""`GET /api/profile`, compared with the records of the profiles topic."""

from renown_streams import Profile, Reputations
from renown_streams.engine.repair import hash_worker_ids
from renown_streams.ledger.erasure_filter import ErasureFilter
from tests.streams.examples import build_erasure, build_task, build_void, generate_tasks
from tests.streams.updater.memory_market import PROFILES, run_in_memory
from tests.streams.web.server_thread import run_server

EVENTS = [
    *generate_tasks(60, workers=4),
    build_task('a/b "名前"', skills=["one, skill"]),
    build_task("voided", "only"),
    build_void("voided", "only"),
    build_erasure("w3"),
]


@run_in_memory
async def test_profile_equals_the_last_record_of_the_topic(market):
    market.start(profiles_topic=PROFILES)
    market.send(EVENTS[:30], partition=0)
    market.send(EVENTS[30:], partition=1)
    await market.wait_until_idle()
    published = market.read_profiles()
    assert published.keys() == {"w0", "w1", "w2", 'a/b "名前"', "voided"}
    view = ErasureFilter(market.store)
    with run_server(view) as server:

        def fetch_profile(worker):
            return server.client.get("/api/profile", params={"worker": worker})

        assert {worker: fetch_profile(worker).json() for worker in published} == published
        assert Reputations(view).profile("w1") == Profile.model_validate(published["w1"])

        view.add_hashes(hash_worker_ids(["w2"]))
        responses = [fetch_profile(worker) for worker in ("w2", "w3", "never seen")]
        assert {(response.status_code, response.json()["detail"]) for response in responses} == {
            (404, "worker: is unknown or erased, and has no profile")
        }
