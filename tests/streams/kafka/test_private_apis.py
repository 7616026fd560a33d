"""The private APIs of Faust and aiokafka that Renown uses. A failure names what changed."""

import inspect
from importlib import import_module

import pytest
from aiokafka.client import AIOKafkaClient
from aiokafka.conn import create_conn
from aiokafka.consumer.fetcher import Fetcher

ATTRIBUTES = {
    "faust:App": "_new_consumer _stop_consumer _wait_for_table_recovery_completed "
    "_create_directories _crashed _crash_reason",
    "faust.app.base:BootStrategy": "server",
    "faust.transport.drivers.aiokafka:Consumer": "_new_consumer_thread verify_event_path _thread",
    "faust.transport.drivers.aiokafka:AIOKafkaConsumerThread": "_create_worker_consumer "
    "_ensure_consumer thread_loop",
    "aiokafka:AIOKafkaConsumer": "_fetcher _coordinator _client",
    "aiokafka.client:AIOKafkaClient": "_get_conn _metadata_update _conns",
    "aiokafka.conn:AIOKafkaConnection": "_handle_frame _requests _request_timeout _loop",
    "aiokafka.admin:AIOKafkaAdminClient": "_send_request _client",
    "aiokafka.consumer.group_coordinator:GroupCoordinator": "check_errors",
    "aiokafka.consumer.fetcher:Fetcher": "_proc_fetch_request fetched_records",
    "aiokafka.consumer.fetcher:FetchResult": "_topic_partition _partition_records _update_position",
    "aiokafka.consumer.fetcher:PartitionRecords": "_unpack_records _records _tp "
    "_consume_aborted_up_to _aborted_producers next_fetch_offset",
    "aiokafka.producer.message_accumulator:BatchBuilder": "_builder _relative_offset",
    "aiokafka.record.default_records:_DefaultRecordBatchPy": "_buffer",
}


@pytest.mark.parametrize(
    ("owner", "name"), [(owner, n) for owner, names in ATTRIBUTES.items() for n in names.split()]
)
def test_private_attribute_exists(owner, name):
    module, _, class_name = owner.partition(":")
    classes = getattr(import_module(module), class_name).__mro__
    methods = (m for k in classes for m in vars(k).values() if inspect.isfunction(m))
    assert any(name in vars(k) for k in classes) or any(
        name in m.__code__.co_names for m in methods
    )


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (Fetcher._proc_fetch_request, {"MemoryRecords", "PartitionRecords", "FetchResult"}),
        (Fetcher.fetched_records, {"FetchResult"}),
        (AIOKafkaClient.bootstrap, {"create_conn"}),
        (AIOKafkaClient._get_conn, {"create_conn"}),
        (AIOKafkaClient._metadata_update, {"MetadataRequest"}),
        (create_conn, {"AIOKafkaConnection"}),
    ],
)
def test_function_refers_to_the_replaced_globals(function, names):
    assert names <= set(function.__code__.co_names) & function.__globals__.keys()
    assert not function.__closure__
