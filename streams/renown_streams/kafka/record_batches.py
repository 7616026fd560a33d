"""Parsing a Kafka record batch in parts of bounded decompressed size.

The broker limits only a batch's compressed size, and 1 MB of zstd can expand to 30 GB.
"""

import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from typing import Any, NamedTuple

import cramjam
from aiokafka.codec import snappy_decode
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import (
    DefaultRecordBatch,
    _DefaultRecordBatchPy,
)
from aiokafka.record.memory_records import MemoryRecords
from aiokafka.record.util import decode_varint

from renown_streams.kafka.interface import OmittedValue

PART_BYTES = 2 * 1024 * 1024
# A larger record is read as an `OmittedValue`, with no key and no headers.
MAX_DECOMPRESSED_RECORD_BYTES = 16 * 1024 * 1024
RECORD_OBJECT_BYTES = 200  # the memory of a parsed record, beyond its data

_LENGTH_END = 12  # the header starts with the base offset, and the length of the remainder
_CODEC_INDEX = 22  # the low byte of the attributes
_COUNT_START = 57
_HEADER_BYTES = 61
_MAX_RECORD_PREFIX_BYTES = 21  # a record's length, attributes, timestamp delta and offset delta

_unpack_length = struct.Struct(">8xi").unpack_from
_CHUNK_BYTES = 256 * 1024

_LZ4_HAS_BLOCK_CHECKSUMS = 0x10
_LZ4_HAS_CONTENT_SIZE = 0x08
_LZ4_BLOCK_SIZE_MASK = 0x7FFF_FFFF
_LZ4_FRAME_START = bytes.fromhex("04224d18607073")  # independent blocks of up to 4 MiB
_LZ4_FRAME_END = bytes(4)


# Consecutive records, and their approximate size in memory. A named tuple is slower to construct.
type BatchPart = tuple[list[Any], int]


def split_batches(data: bytes) -> Iterator[tuple[Any, bytes]]:
    """Yield each complete batch in `data` as aiokafka's object, and as bytes."""
    batches = MemoryRecords(data)
    start = 0
    while batches.has_next():
        end = start + _LENGTH_END + _unpack_length(data, start)[0]
        yield batches.next_batch(), data[start:end]
        start = end


def parse_batch(batch: Any, data: bytes) -> Iterable[BatchPart]:
    """Return the `BatchPart`s of `batch`, whose bytes are `data`. They decompress on demand."""
    if batch.producer_id is None:  # message formats 0 and 1, from before Kafka 0.11
        records = list(batch)
        return [(records, sum(len(r.value or b"") + RECORD_OBJECT_BYTES for r in records))]
    if batch.compression_type:
        return _parse_compressed(batch, data)
    return [_parse_uncompressed(batch, data)]


def _parse_compressed(batch: Any, data: bytes) -> Iterator[BatchPart]:
    unread_count = int.from_bytes(data[_COUNT_START:_HEADER_BYTES])
    if not unread_count:  # compaction removed them all
        return
    stream = _Stream(_DECOMPRESSORS[batch.compression_type](data[_HEADER_BYTES:]))
    while stream.fill(PART_BYTES):
        size, record_count = _measure_complete_records(stream.buffer)
        if record_count:
            yield _parse_records(data, stream.take(size), record_count)
        else:
            yield _parse_large_record(batch, data, stream)
        unread_count -= record_count or 1
    yield _parse_records(data, stream.buffer, unread_count)


class _Stream:
    """A `buffer` that is filled on demand from `chunks`."""

    def __init__(self, chunks: Iterator[Any]) -> None:
        self._chunks = chunks
        self.buffer = bytearray()

    def fill(self, size: int) -> bool:
        """Buffer at least `size` bytes. Return False if the stream ends first."""
        while len(self.buffer) < size:
            chunk = next(self._chunks, None)
            if chunk is None:
                return False
            self.buffer += memoryview(chunk)
        return True

    def take(self, size: int) -> bytearray:
        """Remove and return the next `size` bytes."""
        if not self.fill(size):
            raise CorruptRecordException("a record extends beyond its batch")
        taken = self.buffer[:size]
        del self.buffer[:size]
        return taken


def _measure_complete_records(buffer: bytearray) -> tuple[int, int]:
    """Return the size and count of the complete records in the first `PART_BYTES` of `buffer`."""
    size = record_count = 0
    while size < PART_BYTES - _MAX_RECORD_PREFIX_BYTES:
        length, start = decode_varint(buffer, size)
        if start + length > PART_BYTES:
            break
        size = start + length
        record_count += 1
    return size, record_count


def _parse_large_record(batch: Any, data: bytes, stream: _Stream) -> BatchPart:
    """Parse the next record of `stream`, or skip its content if it exceeds the limit."""
    length, start = decode_varint(stream.buffer, 0)
    size = start + length
    if size <= MAX_DECOMPRESSED_RECORD_BYTES:
        return _parse_records(data, stream.take(size), 1)
    timestamp_delta, position = decode_varint(stream.buffer, start + 1)
    offset_delta, _ = decode_varint(stream.buffer, position)
    for skipped_size in range(0, size, PART_BYTES):
        stream.take(min(PART_BYTES, size - skipped_size))
    is_append_time = batch.timestamp_type
    timestamp = batch.max_timestamp if is_append_time else batch.first_timestamp + timestamp_delta
    value = OmittedValue(length)
    record = _OmittedRecord(batch.base_offset + offset_delta, timestamp, None, value, [])
    return [record], len(value)


class _OmittedRecord(NamedTuple):
    offset: int
    timestamp: int
    key: None
    value: OmittedValue
    headers: list[tuple[str, bytes]]


def _parse_records(data: bytes, records: bytearray, record_count: int) -> BatchPart:
    """Parse `record_count` decompressed `records` of the batch `data`."""
    header = bytearray(data[:_HEADER_BYTES])
    header[_CODEC_INDEX] &= ~_DefaultRecordBatchPy.CODEC_MASK
    struct.pack_into(">i", header, _LENGTH_END - 4, _HEADER_BYTES - _LENGTH_END + len(records))
    struct.pack_into(">i", header, _COUNT_START, record_count)
    uncompressed = b"".join((header, records))
    return _parse_uncompressed(DefaultRecordBatch(uncompressed), uncompressed)


def _parse_uncompressed(batch: Any, data: bytes) -> BatchPart:
    try:
        records = list(batch)
    except UnicodeDecodeError:  # the compiled parser requires header names in UTF-8
        records = list(_LenientBatch(data))
    return records, len(data) + RECORD_OBJECT_BYTES * len(records)


class _LenientBytes(bytearray):
    """Its slices fall back to Latin-1 when decoded: a Kafka header name can be any bytes."""

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _LenientBytes(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        try:
            return super().decode(encoding, errors)
        except UnicodeDecodeError:
            return super().decode("latin-1")


class _LenientBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._buffer = _LenientBytes(data)


def _decompress_gzip(payload: bytes) -> Iterator[bytes]:
    while payload:
        member = zlib.decompressobj(wbits=31)
        while not member.eof:
            yield _require_progress(member.decompress(payload, _CHUNK_BYTES), member)
            payload = member.unconsumed_tail
        payload = member.unused_data


def _decompress_zstd(payload: bytes) -> Iterator[bytes]:
    while payload:
        frame = zstd.ZstdDecompressor()
        while not frame.eof:
            yield _require_progress(frame.decompress(payload, _CHUNK_BYTES), frame)
            payload = b""
        payload = frame.unused_data


def _require_progress(chunk: bytes, decompressor: Any) -> bytes:
    if not (chunk or decompressor.eof):
        raise CorruptRecordException("a batch's compressed data is truncated")
    return chunk


def _decompress_snappy(payload: bytes) -> Iterator[Any]:
    """Snappy expands by a factor of at most 22."""
    yield snappy_decode(payload)


def _decompress_lz4(payload: bytes) -> Iterator[Any]:
    """Decompress each block as a frame of its own. A broker accepts only independent blocks."""
    flags = payload[4]
    position = len(_LZ4_FRAME_START) + (8 if flags & _LZ4_HAS_CONTENT_SIZE else 0)
    while size := int.from_bytes(payload[position : position + 4], "little") & _LZ4_BLOCK_SIZE_MASK:
        end = position + 4 + size
        yield cramjam.lz4.decompress(_LZ4_FRAME_START + payload[position:end] + _LZ4_FRAME_END)
        position = end + (4 if flags & _LZ4_HAS_BLOCK_CHECKSUMS else 0)


_DECOMPRESSORS: dict[int, Callable[[bytes], Iterator[Any]]] = {
    1: _decompress_gzip,
    2: _decompress_snappy,
    3: _decompress_lz4,
    4: _decompress_zstd,
}
