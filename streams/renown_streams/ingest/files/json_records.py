"""Finding the unparsed records of a JSON file: its lines, or the items of its lists."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count
from typing import IO, NamedTuple

import numpy as np

from renown_models.arrays import compute_offsets
from renown_models.errors import RenownError
from renown_streams.events.rejections import RejectionError, Rejections
from renown_streams.ingest.envelopes.json_parser import NOT_JSON
from renown_streams.ingest.files import log_files
from renown_streams.ingest.files.json_splitter import split_json
from renown_streams.ingest.files.log_files import read_block
from renown_streams.ingest.records_path import iter_records
from renown_streams.native.byte_column import split_by_weight

# The limit on a line, and on a document of several lines.
MAX_DOCUMENT_CHARACTERS = 64 * 1024 * 1024


class JsonRecords(NamedTuple):
    """A block of unparsed `values`. The other attributes are as in RowBlock."""

    values: list[bytes]
    numbers: Sequence[int]
    unit: str
    rejections: Rejections
    locations: Sequence[str] = ()


def read_json_records(text: IO[str], records_path: str | None) -> Iterator[JsonRecords]:
    """Yield the records of `text`, or those at `records_path` in each of its documents."""
    blocks = iter(lambda: read_block(text, MAX_DOCUMENT_CHARACTERS), "")
    block = next(blocks, "").removeprefix("\ufeff")
    if _starts_document(block, records_path):
        records = _split_document(_join_document(block, blocks), records_path)
        del block  # it may be the whole document
        yield from records
        return
    line_number = 1
    while block:
        lines = list(map(bytes.strip, block.encode().split(b"\n")[:-1]))
        values = list(filter(None, lines))
        numbers = list(compress(count(line_number), lines))
        if records_path:
            yield from _split_pages(values, numbers, records_path)
        else:
            yield JsonRecords(values, numbers, "line", {})
        line_number += len(lines)
        block = next(blocks, "")


def _starts_document(block: str, records_path: str | None) -> bool:
    """Return whether `block` starts one JSON document, rather than one value a line."""
    first_line = block.lstrip().partition("\n")[0].strip()
    if records_path:
        return not _is_closed(first_line.encode())
    return first_line.startswith("[") or first_line == "{"


def _is_closed(line: bytes) -> bool:
    try:
        split_json(line)
    except RejectionError:
        return False
    return True


def _join_document(first_block: str, blocks: Iterable[str]) -> bytes:
    parts = [first_block.encode()]
    length = len(first_block)
    for block in blocks:
        length += len(block)
        if length > MAX_DOCUMENT_CHARACTERS:
            raise RenownError(
                f"is one JSON value of over {MAX_DOCUMENT_CHARACTERS:,} characters: write one "
                "record a line instead"
            )
        parts.append(block.encode())
    return b"".join(parts).strip()


def _split_document(document: bytes, records_path: str | None) -> Iterator[JsonRecords]:
    try:
        if records_path:
            items = list(iter_records(document, records_path, split_json))
        else:
            value = split_json(document)
            items = value if type(value) is list else [document]
    except RejectionError as error:
        if error.rejection is NOT_JSON:
            raise RenownError("is neither one object a line nor one JSON document") from None
        raise RenownError(str(error.rejection)) from None
    del document
    for first, end in _find_block_bounds(items):
        yield JsonRecords(items[first:end], range(first + 1, end + 1), "item", {})


def _split_pages(
    pages: list[bytes], line_numbers: list[int], records_path: str
) -> Iterator[JsonRecords]:
    """Yield the records at `records_path` in `pages`, which are at `line_numbers`."""
    items: list[bytes] = []
    item_counts = np.zeros(len(pages), np.int64)
    rejections: Rejections = {}
    for index, page in enumerate(pages):
        try:
            page_items = list(iter_records(page, records_path, split_json))
        except RejectionError as error:
            rejections[line_numbers[index]] = error.rejection
        else:
            items += page_items
            item_counts[index] = len(page_items)
    if rejections:
        yield JsonRecords([], [], "line", rejections)
    page_starts = compute_offsets(item_counts)
    for first, end in _find_block_bounds(items):
        page_indices = page_starts.searchsorted(np.arange(first, end), "right") - 1
        item_numbers = np.arange(first, end) - page_starts[page_indices] + 1
        pairs = zip(page_indices.tolist(), item_numbers.tolist(), strict=True)
        locations = [f"{line_numbers[index]} item {number}" for index, number in pairs]
        yield JsonRecords(items[first:end], range(end - first), "line", {}, locations)


def _find_block_bounds(items: list[bytes]) -> list[tuple[int, int]]:
    """Divide `items` into runs of about BLOCK_CHARACTERS bytes or BLOCK_ROWS items."""
    min_weight = max(log_files.BLOCK_CHARACTERS // log_files.BLOCK_ROWS, 1)
    weights = np.fromiter(map(len, items), np.int64, len(items)).clip(min_weight)
    runs = split_by_weight(weights, log_files.BLOCK_CHARACTERS)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs]
