"""A shadow store and a client store that read the market's input beside its own updaters."""

import uuid
from contextlib import ExitStack, closing

from renown_streams.engine.repair import find_unerased_hashes, hash_worker_ids
from renown_streams.store.connect import connect
from scripts.chaos.kafka_admin import AdministeredMarket
from scripts.chaos.operator import SCALE_OPTIONS
from scripts.harness.market import Market, run_cli

_CLIENT_OPTIONS = (
    *("--subject", "client"),
    *("--field", "worker_id=employer_id", "--field", "employer_id=worker_id"),
)


def run_second_stores(market: AdministeredMarket, task: dict) -> None:
    """Erase each party of `task` under the other's subject, and assert which stores erase them.

    A third store, which is given the market's group, must be refused.
    """
    worker, client = task["worker_id"], task["employer_id"]
    with ExitStack() as resources:
        shadow, clients, refused = (resources.enter_context(_create(market)) for _ in range(3))
        shadow.launch_updater(*SCALE_OPTIONS)
        clients.launch_updater(*SCALE_OPTIONS, *_CLIENT_OPTIONS)
        refused.group = market.group
        assert "another --group" in refused.launch_updater(*SCALE_OPTIONS).wait_for_failure()
        clients.updaters[0].start()
        for deployment, party in ((clients, worker), (market, client)):
            options = ("--kafka", market.kafka, "--topic", market.topic, "--wait", 0)
            result = run_cli("erase", party, "--store", deployment.store, *options, check=False)
            assert result.returncode in (0, 3), result.stderr
        for deployment in (shadow, clients, market):
            deployment.drain(600)
        assert _is_erased(clients, worker) and not _is_erased(clients, client)
        assert _is_erased(shadow, client) and _is_erased(market, client)
        assert _is_erased(market, worker) or not _is_erased(shadow, worker)
    for deployment in (shadow, clients, refused):
        market.delete_topics(deployment.topic.partition(".")[0])


def _create(market: Market) -> Market:
    """Return a deployment with its own SQLite store and topics, on the input of `market`."""
    deployment = Market(
        market.kafka, str(market.directory / f"{uuid.uuid4()}.db"), market.directory
    )
    deployment.topics = [market.topic]
    return deployment


def _is_erased(deployment: Market, party: str) -> bool:
    with closing(connect(deployment.store)) as store:
        return not find_unerased_hashes(store, hash_worker_ids([party]))
