from contextlib import closing

import pytest
import redis

from renown_streams.store.connect import connect
from renown_streams.store.metadata import StoreMetadata, StoreSeed
from scripts.harness.servers import RedisCluster
from tests.streams.examples import SCALE


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    with RedisCluster(tmp_path_factory.mktemp("cluster")) as nodes:
        yield nodes


@pytest.fixture(params=["sqlite", "redis", "cluster"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    if request.param == "redis":
        return request.getfixturevalue("redis_server").url
    cluster = request.getfixturevalue("cluster")
    for node in cluster.nodes:
        redis.Redis(port=node.port).flushall()
    return cluster.url


@pytest.fixture
def metadata(location):
    with closing(connect(location, create=True)) as store:
        yield StoreMetadata.open(store, StoreSeed(scale=SCALE))


@pytest.fixture
def other_writer(metadata, location):
    """Another writer on the same store."""
    with closing(connect(location)) as store:
        yield StoreMetadata.open(store, StoreSeed())
