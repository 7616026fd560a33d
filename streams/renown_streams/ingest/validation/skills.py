"""Converting lists of skills to their stored form: normalized, distinct, sorted, joined by `|`."""

import math
import re
from typing import Any

import numpy as np

from renown_models.arrays import Ints
from renown_models.compiled import kernel
from renown_streams.events.entries import SKILL_SEPARATOR, split_skill_lists
from renown_streams.events.fields import MAX_NAME_BYTES, MAX_SKILLS
from renown_streams.ingest.field_paths import parse_embedded_json
from renown_streams.ingest.validation.ids import NULL_WORDS
from renown_streams.ingest.validation.text import WHITESPACE, encode_texts, normalize_names
from renown_streams.native.byte_column import ByteColumn, compare_bytes
from renown_streams.native.intrinsics import copy_bytes

_SPACE, _PERIOD = b" ."
_QUOTED = r"""(?:"((?:[^"\\]|\\.)*+)"|u?'((?:[^'\\]|\\.)*+)')"""
# NumPy separates quoted items by whitespace alone.
_ITEM_END = r"""(?:\s*+(?:,|$)|\s++(?=['"]|None\b|nan\b))"""
_LIST_ITEM = re.compile(rf"\s*+(?:(?:{_QUOTED}|None|nan){_ITEM_END}|([^,]++))")
_PRINTED_LIST = re.compile(r"""\[.*\]|\{.*\}|\(\s*['"].*\)""", re.DOTALL)
_QUOTED_LIST = re.compile(rf"[\[{{(](?:[\s,]*+{_QUOTED})++[\s,]*+[\]}})]")
# What no skill looks like: a part of a printed list or object.
_FRAGMENT = re.compile(
    r"""^[\[{(]\s*['"\[{]|^[\[{][^\]}]*$|^[^\[{]*[\]}]$|^\{.*[:=]|^\w[\w.]*\(\s*['"\[]"""
    r"""|['"]\s*(:|=>)|['"][,\s]+['"]|^['"].*['"][)\]}]*$|^a:\d+:\{"""
    r"""|^(list|row|wrappedarray|arraybuffer)\(|^(set\(\)|character\(0\))$""",
    re.IGNORECASE,
)
FRAGMENT_CHARACTER = re.compile(r"""[\[\]{}('"]""")
_FRAGMENT_BYTES = np.array([bool(FRAGMENT_CHARACTER.match(chr(code))) for code in range(256)])
# NumPy's abbreviation of a long array, its array of integers, and parts of lists and objects.
_INVALID_UNQUOTED_ITEM = re.compile(
    r"""\.\.\.|^\d+(\s+\d+)+$|^\w+(=|: )|^[\[{'"]|^object Object$"""
)


def join_skills(
    values: list[Any] | ByteColumn, separator: str | None = None, is_verbatim: bool = False
) -> tuple[ByteColumn, list[int]]:
    """Return the normalized names in each of `values`, joined by `|`, and the invalid rows.

    See `split_skills` for the values and `separator`. A value of another type raises TypeError.
    Unless `is_verbatim`, a null word is null, and a part of a printed list or object is invalid.
    """
    if isinstance(values, ByteColumn):
        distinct, indices = values.find_distinct()
        joined, invalid_rows = join_skills(distinct.to_texts(), separator, is_verbatim)
        return joined.take(indices), np.flatnonzero(np.isin(indices, invalid_rows)).tolist()
    if set(map(type, values)) == {list}:
        joined = encode_texts(list(map("|".join, values)))
        # `sort_skills` trims ASCII whitespace.
        if joined.data.max() < 128 and not _FRAGMENT_BYTES[joined.data].any():
            return normalize_names(joined), []
    texts = []
    invalid_rows = []
    for row, value in enumerate(values):
        try:
            texts.append(_join_names(value, separator, is_verbatim))
        except ValueError:
            texts.append("")
            invalid_rows.append(row)
    return normalize_names(encode_texts(texts)), invalid_rows


def split_skills(value: Any, separator: str | None) -> list[str]:
    """Return the names in `value`. Raise ValueError if it is ambiguous, or contains objects.

    It is None, a list, a list printed as a string, or names joined by `|` or by `separator`.
    """
    if type(value) is list:
        value = [_format_item(item) for item in value]
    return list(filter(None, map(str.strip, _join_names(value, separator).split("|"))))


def _join_names(value: Any, separator: str | None, is_verbatim: bool = False) -> str:
    if value is None or (value in NULL_WORDS and not is_verbatim):
        return ""
    if type(value) is list:
        text = "|".join(value)
        if not text.isascii():
            text = "|".join(name.strip(WHITESPACE) for name in value)
    else:
        text = _parse_text(str.strip(value, WHITESPACE), separator)
    if (
        not is_verbatim
        and FRAGMENT_CHARACTER.search(text)
        and any(_FRAGMENT.search(name.strip()) for name in text.split("|"))
    ):
        raise ValueError("a skill is a fragment of a printed list or object")
    return text


def _parse_text(text: str, separator: str | None) -> str:
    if _PRINTED_LIST.fullmatch(text) and ("|" not in text or _QUOTED_LIST.fullmatch(text)):
        return _parse_printed_list(text)
    if not separator and "|" not in text and ("," in text or ";" in text):
        raise ValueError("the separator is ambiguous")
    return text.replace(separator, "|") if separator else text


def _parse_printed_list(text: str) -> str:
    """Parse a list as JSON, Python, NumPy or PostgreSQL prints one."""
    if type(items := parse_embedded_json(text)) is list:
        return "|".join(map(_format_item, items))
    names = []
    for double_quoted, single_quoted, unquoted in _LIST_ITEM.findall(text[1:-1]):
        if _INVALID_UNQUOTED_ITEM.search(unquoted.strip()):
            raise ValueError("the list is abbreviated, nested or an object")
        if unquoted.strip().lower() not in ("null", "none"):
            names.append(
                unquoted or re.sub(r"""\\(['"\\])""", r"\1", double_quoted + single_quoted)
            )
    return "|".join(names)


def _format_item(item: Any) -> str:
    if item is None or (type(item) is float and math.isnan(item)):
        return ""
    if type(item) not in (str, int, float):
        raise ValueError("an item is not a name")
    return str(item).removesuffix(".0") if type(item) is float else str(item)


def sort_skills(joined: ByteColumn) -> tuple[ByteColumn, Ints, Ints]:
    """Trim spaces and trailing periods from the skills in `joined`, then sort and deduplicate them.

    Return the rows, each row's skill count before deduplication, and its longest skill's length.
    A row that exceeds a limit is returned empty.
    """
    row_starts, skills = split_skill_lists(joined)
    first, end, max_lengths = np.zeros((3, joined.size), np.int64)
    output = ByteColumn(np.empty(joined.lengths.sum() + 1, np.uint8), first, end)
    _sort_rows(row_starts, skills, output, max_lengths)
    return output, row_starts[1:] - row_starts[:-1], max_lengths


@kernel
def _sort_rows(row_starts: Ints, skills: ByteColumn, output: ByteColumn, max_lengths: Ints) -> None:
    data, first, end = skills
    offset = 0
    for row in range(len(max_lengths)):
        if row_starts[row + 1] - row_starts[row] > MAX_SKILLS:
            continue
        for i in range(row_starts[row], row_starts[row + 1]):
            left, right = first[i], end[i]
            while left < right and data[left] <= _SPACE:
                left += 1
            while left < right and (data[right - 1] <= _SPACE or data[right - 1] == _PERIOD):
                right -= 1
            max_lengths[row] = max(max_lengths[row], right - left)
            index = i  # insertion sort
            while index > row_starts[row] and (
                compare_bytes(data, left, right, data, first[index - 1], end[index - 1]) < 0
            ):
                first[index], end[index] = first[index - 1], end[index - 1]
                index -= 1
            first[index], end[index] = left, right
        if max_lengths[row] > MAX_NAME_BYTES:
            continue
        output.first[row] = offset
        left = right = 0
        for i in range(row_starts[row], row_starts[row + 1]):
            if compare_bytes(data, left, right, data, first[i], end[i]) != 0:
                if offset > output.first[row]:
                    output.data[offset] = SKILL_SEPARATOR
                    offset += 1
                left, right = first[i], end[i]
                copy_bytes(output.data, offset, data, left, right - left)
                offset += right - left
        output.end[row] = offset
