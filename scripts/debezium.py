"""Check that a store fed by real PostgreSQL and Debezium ends up equal to the table.

Concurrent transactions insert, update, move, re-key and delete rows, through an initial snapshot,
incremental and blocking snapshots, a crash of the connector and a failover. One connector sends
whole envelopes to an updater. Another sends flattened rows, which are replayed from their topic.
A third has Kafka Connect's default settings. A second table has a generated column. A fourth
connector follows tables of orders and reviews, which another updater joins.

    python -m scripts.debezium --transactions 400 --seed 1
"""

import argparse
import json
import random
import tempfile
import uuid
from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from renown_streams.ledger.sharded_reader import scan_ledgers
from renown_streams.ledger.tables import build_task_frame
from renown_streams.store.connect import connect
from scripts.harness import shop_tables
from scripts.harness.change_capture import Connect, Postgres
from scripts.harness.market import Market, run_cli
from scripts.harness.servers import Kafka, Redis, wait_until

SESSION_COUNT = 3
TASK_COUNT = 300
WORKER_COUNT = 25
TABLES = """
create table reviews (
    id bigserial primary key, seller numeric(12, 2) not null, job uuid not null unique,
    finished timestamp not null, stars numeric(3, 2) default 5, buyer numeric, skills text[],
    review text, source text default 'web', deleted_at timestamptz, unused numeric default 'NaN');
alter table reviews replica identity full;
create table graded (
    id int primary key, seller int, finished timestamp default '2024-01-01', points int,
    stars int generated always as (points / 20) stored);
insert into graded (id, seller, points) values (1, 1, 100), (2, 1, 40);
create table envelope_signals (id text primary key, type text, data text);
create table flat_signals (like envelope_signals including all);
create publication dbz_publication for all tables;
"""
FIELDS = {"worker_id": "seller", "task_id": "job", "completed_at": "finished", "rating": "stars"}
FIELDS |= {"employer_id": "buyer", "text": "review"}
MAPPING = [
    "--scale=1:5",
    "--only=deleted_at=",
    *(f"--field={field}={column}" for field, column in FIELDS.items()),
]
# Long and incompressible, so that PostgreSQL TOASTs it and omits it from update events.
LONG_TEXT = "(select string_agg(md5(random()::text), ' ') from generate_series(1, 150))"
CONNECTORS = {
    name: {
        "table.include.list": f"public.reviews,public.graded,public.{name}_signals",
        "signal.data.collection": f"public.{name}_signals",
        "incremental.snapshot.chunk.size": "20",
        "poll.interval.ms": "50",
        "skipped.operations": "none",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.replace.null.with.default": "false",
    }
    for name in ("envelope", "flat")
}
CONNECTORS["flat"] |= {
    "transforms": "flatten",
    "transforms.flatten.type": "io.debezium.transforms.ExtractNewRecordState",
    "transforms.flatten.delete.tombstone.handling.mode": "rewrite",
    "transforms.flatten.add.fields": "op,ts_ns",
    "transforms.flatten.replace.null.with.default": "false",
}
# This one substitutes a column's default for NULL, and skips truncations.
STOCK_CONNECTOR = {"stock": {"table.include.list": "public.reviews"}}


def build_insert(rng: random.Random, job: uuid.UUID) -> str:
    skills = ", ".join(rng.sample(["'sql'", "'logo, print'", "'Seo'", "null"], rng.randrange(4)))
    text = LONG_TEXT if rng.random() < 0.2 else rng.choice(["'fine'", "null", "e'a, \"b\"\\nc'"])
    return (
        "insert into reviews (seller, job, finished, stars, buyer, skills, review) values ("
        f"{rng.randrange(WORKER_COUNT)}, '{job}', "
        f"timestamp '2024-01-01' + interval '{rng.uniform(0, 3e7)} s', "
        f"{rng.randrange(100, 501) / 100}, {rng.randrange(9)}, array[{skills}]::text[], {text}) "
        "on conflict do nothing;"
    )


def build_statement(rng: random.Random, job: uuid.UUID, may_remove: bool) -> str:
    def build_update(change: str) -> str:
        return f"update reviews set {change} where job = '{job}';"

    choices = [build_insert(rng, job)] * 2 + [build_update(f"stars = {rng.randint(1, 5)}")] * 3
    choices += [build_update("id = nextval('reviews_id_seq')"), build_update("deleted_at = null")]
    choices += [build_update("stars = null"), build_update("stars = default")]
    if may_remove:
        delete = f"delete from reviews where job = '{job}';"
        choices += [delete, delete + build_insert(rng, job), build_update("deleted_at = now()")]
        choices += [
            build_update(f"id = nextval('reviews_id_seq'), seller = {rng.randrange(WORKER_COUNT)}")
        ]
    return rng.choice(choices)


def run_transactions(
    database: Postgres, rng: random.Random, transaction_count: int, may_remove: bool
) -> None:
    """Run `transaction_count` random transactions in concurrent sessions, ignoring deadlocks."""

    def build_transaction() -> str:
        jobs = [uuid.UUID(int=rng.randrange(TASK_COUNT)) for _ in range(2)]
        steps = [
            build_statement(rng, rng.choice(jobs), may_remove) for _ in range(rng.randint(1, 4))
        ]
        pause = f"select pg_sleep({rng.choice([0, 0, 0.01, 0.1])});"
        return f"begin; {' '.join(steps)} {pause} {rng.choice(['commit'] * 9 + ['rollback'])};\n"

    scripts = [
        "".join(build_transaction() for _ in range(transaction_count // SESSION_COUNT))
        for _ in range(SESSION_COUNT)
    ]
    with ThreadPoolExecutor(SESSION_COUNT) as pool:
        list(pool.map(lambda script: database.run_sql(script, stop_on_error=False), scripts))


def request_snapshot(database: Postgres, kind: str) -> None:
    data = json.dumps({"data-collections": ["public.reviews"], "type": kind})
    for name in CONNECTORS:
        database.run_sql(
            f"insert into {name}_signals values ('{uuid.uuid4()}', 'execute-snapshot', '{data}')"
        )


def wait_for_connectors(
    database: Postgres, market: Market, rng: random.Random, connectors: Collection[str] = CONNECTORS
) -> None:
    """Insert a marker row, and wait until all `connectors` have streamed it."""

    def is_streamed_by_all(job: uuid.UUID) -> bool:
        return all(
            any(
                str(job).encode() in (record.value() or b"")
                for record in market.read_records(get_topic(name))
            )
            for name in connectors
        )

    for _ in range(2):  # the first may still be part of a snapshot
        job = uuid.uuid4()
        database.run_sql(build_insert(rng, job))
        wait_until(lambda job=job: is_streamed_by_all(job), "the connectors to catch up", 300)


def get_topic(connector: str, table: str = "reviews") -> str:
    return f"{connector}.public.{table}"


def read_tasks(store: str) -> set[str]:
    with closing(connect(store)) as connection:
        frames = [build_task_frame(ledgers) for ledgers in scan_ledgers(connection)]
    columns = [*FIELDS, "skills"]
    return {str(row) for frame in frames for row in frame.select(columns).rows()}


def count_differences(
    database: Postgres, market: Market, directory: Path, include_flat: bool
) -> int:
    """Count the differences between each CDC store and a replay of the table's CSV export."""
    directory.mkdir()
    table_store = str(directory / "table.db")
    flat_store = str(directory / "flat.db")
    (directory / "table.csv").write_text(database.run_sql("copy reviews to stdout csv header"))
    run_cli("replay", directory / "table.csv", "--store", table_store, *MAPPING)
    source = ("--kafka", market.kafka, "--from-topic", get_topic("flat"), "--envelope=debezium")
    run_cli("replay", *source, "--store", flat_store, *MAPPING)
    market.drain()
    rated_count_query = (
        "select count(*) from reviews where deleted_at is null and stars is not null"
    )
    expected = read_tasks(table_store)
    scores = run_cli("scores", "--store", table_store).stdout
    assert len(expected) == int(database.run_sql(rated_count_query))
    difference_count = 0
    stores = {"envelope": market.store}
    if include_flat:
        stores["flat"] = flat_store
    for name, store in stores.items():
        differing = expected ^ read_tasks(store)
        same_scores = run_cli("scores", "--store", store).stdout == scores
        print(f"  {name}: {len(differing)} of {len(expected)} differ; same scores: {same_scores}")
        for task in sorted(differing)[:6]:
            print(f"    {task[:200]}", flush=True)
        difference_count += len(differing) + (not same_scores)
    return difference_count


def wait_for_shop_connector(database: Postgres, shop: Market, rng: random.Random) -> None:
    """Insert marker rows, and wait until both topics of `shop` have them."""

    def is_streamed(order_id: int) -> bool:
        return all(
            any(
                b":%d," % order_id in (record.value() or b"") for record in shop.read_records(topic)
            )
            for topic in shop.topics
        )

    for _ in range(2):  # the first may still be part of a snapshot
        order_id = rng.randrange(10**9, 2 * 10**9)
        database.run_sql(shop_tables.build_marker(order_id))
        wait_until(partial(is_streamed, order_id), "the shop's connector to catch up", 300)


def count_shop_differences(
    database: Postgres, shop: Market, directory: Path, rng: random.Random
) -> int:
    """Count the differences between the store of `shop` and a replay of the tables' SQL join."""
    wait_for_shop_connector(database, shop, rng)
    shop.drain()
    log, joined_store = directory / "joined.csv", str(directory / "joined.db")
    log.write_text(database.run_sql(shop_tables.JOIN_QUERY))
    run_cli("replay", log, "--store", joined_store, "--scale=1:5")
    expected = read_tasks(joined_store)
    differing = expected ^ read_tasks(shop.store)
    same_scores = run_cli("scores", "--store", joined_store).stdout == shop.read_scores_csv()
    print(f"  two tables: {len(differing)} of {len(expected)} differ; same scores: {same_scores}")
    for task in sorted(differing)[:6]:
        print(f"    {task[:200]}", flush=True)
    return len(differing) + (not same_scores)


def start_shop(kafka: str, store: str, directory: Path) -> Market:
    """Start an updater on `store` that follows the shop's tables through `kafka`."""
    shop = Market(kafka, store, directory)
    for topic, partition_count in shop_tables.TOPICS.items():
        shop.create_topic(topic, partition_count)
    (directory / "shop.toml").write_text(shop_tables.SETTINGS)
    shop.topics = list(shop_tables.TOPICS)
    shop.launch_updater("--config", directory / "shop.toml")
    return shop


def replay_topic(market: Market, topic: str, store: Path, *mapping: str) -> str:
    """Replay the changes on `topic` into `store` with `mapping`, and return the messages."""
    source = ("--kafka", market.kafka, "--from-topic", topic, "--envelope=debezium")
    return run_cli("replay", *source, "--store", store, *mapping, check=False).stderr


def report_check(description: str, has_passed: bool) -> int:
    """Print the result of a check, and return its number of failures."""
    print(f"  {description}: {has_passed}", flush=True)
    return int(not has_passed)


def check_column_default(market: Market, directory: Path) -> int:
    """Only the connector that substitutes the default for NULL may cause the warning."""
    failure_count = 0
    for name in (*STOCK_CONNECTOR, *CONNECTORS):
        messages = replay_topic(market, get_topic(name), directory / f"default-{name}.db", *MAPPING)
        is_expected = name in STOCK_CONNECTOR
        failure_count += report_check(
            f"{name}: {'a' if is_expected else 'no'} warning of the default",
            ("replace.null.with.default=false" in messages) == is_expected,
        )
    return failure_count


def check_generated_column(
    database: Postgres, market: Market, directory: Path, rng: random.Random
) -> int:
    """Changes that lack the generated rating must be rejected, and leave the snapshot's ratings."""
    database.run_sql(
        "update graded set finished = '2024-02-01' where id = 1;"
        "insert into graded (id, seller, points) values (3, 1, 60);"
    )
    wait_for_connectors(database, market, rng)
    fields = FIELDS | {"task_id": "id", "employer_id": "", "text": ""}
    mapping = ["--scale=1:5", *(f"--field={field}={column}" for field, column in fields.items())]
    failure_count = 0
    for name in CONNECTORS:
        store = directory / f"generated-{name}.db"
        messages = replay_topic(market, get_topic(name, "graded"), store, *mapping)
        failure_count += report_check(
            f"{name}: two changes are rejected, and two ratings stay",
            "2 refused for: stars: is absent" in messages and len(read_tasks(str(store))) == 2,
        )
    return failure_count


def read_dead_letter_reasons(market: Market) -> list[bytes]:
    records = market.read_records(market.dead_letter_topic)
    return [dict(record.headers())["renown.error.reason"] for record in records]


def check_truncation(database: Postgres, market: Market, rng: random.Random) -> int:
    """With `skipped.operations=none`, a truncation must reach the dead-letter topic."""
    database.run_sql("truncate reviews")
    wait_for_connectors(database, market, rng)
    market.drain()
    reasons = set(read_dead_letter_reasons(market))
    return report_check("it is a dead letter", [b"truncation" in r for r in reasons] == [True])


def run_stages(
    directory: Path, transaction_count: int, rng: random.Random, stack: ExitStack
) -> int:
    """Run every stage, and return the number of differences and dead letters."""
    kafka = stack.enter_context(Kafka(directory / "kafka"))
    redis = stack.enter_context(Redis(directory / "redis"))
    database = stack.enter_context(Postgres(directory / "primary"))
    database.run_sql(
        TABLES + "".join(build_insert(rng, uuid.UUID(int=n)) for n in range(TASK_COUNT // 2))
    )
    database.run_sql(shop_tables.TABLES + shop_tables.build_changes(rng, 1500, may_remove=True))
    standby = stack.enter_context(Postgres(directory / "standby", database))
    market = stack.enter_context(Market(kafka.address, redis.url, directory))
    for name in CONNECTORS | STOCK_CONNECTOR:
        market.create_topic(get_topic(name), 3)
        market.create_topic(get_topic(name, "graded"), 1)
    market.topics = [get_topic("envelope")]
    market.launch_updater("--envelope=debezium", "--only=source.table=reviews", *MAPPING)
    shop_redis = stack.enter_context(Redis(directory / "shop-redis"))
    shop = stack.enter_context(start_shop(kafka.address, shop_redis.url, directory))
    connectors = CONNECTORS | shop_tables.CONNECTOR
    connect_worker = stack.enter_context(
        Connect(directory / "connect", kafka.address, database, connectors | STOCK_CONNECTOR)
    )

    def write_rows(may_remove: bool = True) -> None:
        run_transactions(database, rng, transaction_count, may_remove=may_remove)
        database.run_sql(shop_tables.build_changes(rng, transaction_count, may_remove))

    def compare_stores(stage: str, include_flat: bool = True) -> int:
        wait_for_connectors(database, market, rng)
        print(f"after {stage}:")
        stage_directory = directory / uuid.uuid4().hex
        difference_count = count_differences(database, market, stage_directory, include_flat)
        return difference_count + count_shop_differences(database, shop, stage_directory, rng)

    write_rows()
    difference_count = compare_stores("the initial snapshot")
    database.run_sql("update reviews set stars = null where id % 10 = 0")
    wait_for_connectors(database, market, rng, CONNECTORS | STOCK_CONNECTOR)
    print("with NULL in a column that has a default:")
    difference_count += check_column_default(market, directory)
    print("with a generated column:")
    difference_count += check_generated_column(database, market, directory, rng)
    for kind in ("incremental", "blocking", "incremental"):
        request_snapshot(database, kind)
        write_rows()
    difference_count += compare_stores("incremental and blocking snapshots")
    request_snapshot(database, "incremental")
    write_rows()
    connect_worker.kill()
    write_rows()
    connect_worker.start()
    write_rows()
    difference_count += compare_stores("a crash of the connector")
    connect_worker.kill()
    standby.promote_and_replace(database)
    database = standby
    # The new server has no replication slot, and a snapshot cannot report a deleted row.
    write_rows(may_remove=False)
    stack.enter_context(Connect(directory / "connect2", kafka.address, database, connectors))
    wait_for_connectors(database, market, rng)
    wait_for_shop_connector(database, shop, rng)
    write_rows()
    difference_count += compare_stores("a failover")
    # A flattened update does not name the row's old worker.
    database.run_sql(f"update reviews set seller = (seller + 1) % {WORKER_COUNT} where id % 3 = 0")
    difference_count += compare_stores("moving rows to other workers", include_flat=False)
    values = (record.value() for record in market.read_records(get_topic("envelope")))
    changes = [json.loads(value)["payload"] for value in values if value]
    operation_counts = Counter(
        f"{change['op']} {change['source']['snapshot']}".removesuffix(" false")
        for change in changes
    )
    print(dict(operation_counts))
    reasons = read_dead_letter_reasons(market) + read_dead_letter_reasons(shop)
    print(f"{len(reasons)} dead letters", *set(reasons))
    print("after a truncation:")
    return difference_count + len(reasons) + check_truncation(database, market, rng)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--transactions", type=int, default=400, help="in each of ten rounds")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory, ExitStack() as stack:
        Path(temporary_directory).chmod(0o755)
        difference_count = run_stages(
            Path(temporary_directory), options.transactions, random.Random(options.seed), stack
        )
    raise SystemExit(f"FAILED: {difference_count} differences" if difference_count else 0)


if __name__ == "__main__":
    main()
