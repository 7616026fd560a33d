"""Recognizing archives, workbooks and table formats, which cannot be read as logs."""

import re
from collections.abc import Iterable
from pathlib import Path

from renown_models.errors import RenownError

SIGNATURE_BYTES = 512

_WORKBOOK = "is a spreadsheet workbook: save its sheet as CSV"
_WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_EXTRACT = "extract it, and give its logs or their directory"
_DECOMPRESS = "decompress it first. Only one layer of gzip is read"
_CONVERT = "export its rows as CSV, JSON Lines or Parquet"
# The first pattern that matches the start of a file describes it.
_SIGNATURES = {
    rb"PK\x03\x04.*(\[Content_Types\]\.xml|xl/|docProps/|opendocument\.spreadsheet)": _WORKBOOK,
    rb"\xd0\xcf\x11\xe0": _WORKBOOK,
    rb"PK(\x03\x04|\x05\x06|\x07\x08)": f"is a ZIP archive: {_EXTRACT}",
    rb".{257}ustar(\0|  \0)": f"is a tar archive: {_EXTRACT}",
    rb"7z\xbc\xaf\x27\x1c": f"is a 7z archive: {_EXTRACT}",
    rb"Rar!\x1a\x07": f"is a RAR archive: {_EXTRACT}",
    rb"BZh[1-9]1AY&SY": f"is a compressed bzip2 archive: {_DECOMPRESS}",
    rb"\xfd7zXZ\0": f"is a compressed xz archive: {_DECOMPRESS}",
    rb"\x28\xb5\x2f\xfd": f"is a compressed zstd archive: {_DECOMPRESS}",
    rb"\x04\x22\x4d\x18": f"is a compressed LZ4 archive: {_DECOMPRESS}",
    rb"\xff\x06\0\0sNaPpY": f"is a compressed Snappy archive: {_DECOMPRESS}",
    rb"\x1f\x8b": f"is a gzip archive inside another: {_DECOMPRESS}",
    rb"Obj\x01": f"is an Avro container file: {_CONVERT}",
    rb"ORC[\0-\x08\x0e-\x1f]": f"is an ORC file: {_CONVERT}",
    rb"ARROW1\0": f"is an Arrow or Feather file: {_CONVERT}",
    rb"SQLite format 3\0": f"is a SQLite database: {_CONVERT}",
}
# A glob that matches in the root directory of each format's tables.
_TABLE_MARKERS = {
    "_delta_log": "a Delta",
    "metadata/[v0-9]*.metadata.json*": "an Iceberg",
    ".hoodie": "a Hudi",
    "snapshot/snapshot-[0-9]*": "a Paimon",
}


def reject_foreign_file(extension: str, start: bytes) -> None:
    """Raise RenownError if `extension` or the file's `start` shows a format that is not read."""
    if extension in _WORKBOOK_EXTENSIONS:
        raise RenownError(_WORKBOOK)
    for pattern, description in _SIGNATURES.items():
        if re.match(pattern, start[:SIGNATURE_BYTES], re.DOTALL):
            raise RenownError(description)


def reject_table_directories(directories: Iterable[Path]) -> None:
    """Raise RenownError if one of `directories` is in a table that has a transaction log."""
    resolved = {directory.resolve() for directory in directories}
    for root in sorted(resolved.union(*(directory.parents for directory in resolved))):
        for marker, name in _TABLE_MARKERS.items():
            if any(root.glob(marker)):
                raise RenownError(
                    f"{root} is {name} table, whose data files also hold deleted and replaced "
                    "rows: export its current rows to another directory, as CSV or Parquet"
                )
