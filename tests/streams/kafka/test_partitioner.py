import pytest
from aiokafka.partitioner import DefaultPartitioner
from hypothesis import given
from hypothesis import strategies as st

from renown_streams.kafka.partitioner import compute_partitions
from renown_streams.native.byte_column import ByteColumn


@pytest.mark.parametrize(
    ("key", "signed"), [(b"21", -973932308), (b"foobar", -790332482), (b"abc", 479470107)]
)
def test_matches_kafka_test_vectors(key, signed):
    assert compute_partitions(ByteColumn.from_bytes([key]), 2**31).tolist() == [signed % 2**31]


@given(st.lists(st.binary(max_size=40), max_size=10), st.integers(1, 64))
def test_agrees_with_aiokafka(keys, partition_count):
    partitions = list(range(partition_count))
    expected = [DefaultPartitioner()(key, partitions, partitions) for key in keys]
    assert compute_partitions(ByteColumn.from_bytes(keys), partition_count).tolist() == expected
