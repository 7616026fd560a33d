"""Real servers for the tests that need them. In CI, a skipped test is a failure."""

import os

import pytest
import redis
from hypothesis import HealthCheck, settings

from scripts.harness.install import UnavailableError
from scripts.harness.market import Market
from scripts.harness.servers import Kafka, Redis

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Run the files that start servers or install Renown first, so that short ones end the run."""
    slow_paths = {item.path for item in items if {"kafka", "wheel"} & set(item.fixturenames)}
    items.sort(key=lambda item: (item.path not in slow_paths, len(item.path.parts), item.path))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(UnavailableError) and call.when == "setup":
        report.outcome = "skipped"
        report.longrepr = (str(item.path), 0, f"NOT TESTED: {call.excinfo.value}")
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def isolate_export_secret(tmp_path_factory):
    """Keep `export --all` from creating a secret in the developer's home directory."""
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture
def redis_server(tmp_path):
    with Redis(tmp_path / "redis", enable_debug_command="local") as server:
        yield server


@pytest.fixture
def redis_client(redis_server):
    with redis.Redis(port=redis_server.port) as client:
        yield client


@pytest.fixture
def market(kafka, redis_server, tmp_path):
    with Market(kafka.address, redis_server.url, tmp_path) as test_market:
        yield test_market
