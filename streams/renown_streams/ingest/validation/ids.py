"""Detecting ids that an export has reformatted, or that stand for a null.

A kernel selects the few candidates, so an ordinary id costs no Python work.
"""

import re
from typing import Any

import numpy as np

from renown_models.arrays import Flags
from renown_models.compiled import kernel
from renown_streams.events.fields import FIELDS
from renown_streams.events.rejections import Rejection, RejectionCode, Rejections
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.validation.text import encode_texts
from renown_streams.ingest.validation.uuids import normalize_uuids
from renown_streams.native.byte_column import ByteColumn, compare_bytes

# How databases, R, pandas, spreadsheets and JavaScript print a null. Letter case matters.
NULL_WORDS = (
    *("NULL", "null", "(null)", r"\N", "NA", "<NA>", "N/A", "n/a", "#N/A"),
    *("NaN", "nan", "None", "undefined"),
)
GROUPED_NUMBER_PATTERN = "-?[1-9][0-9]{0,2}(?:[.,' \xa0\u2009\u202f\u2019][0-9]{3})+"

_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)[.,]0+")
_GROUPED_NUMBER = re.compile(rf"({GROUPED_NUMBER_PATTERN})([.,]00?)?")
_SINGLE_GROUP = re.compile(r"-?[0-9]+([.,])[0-9]{3}")
# A spreadsheet keeps about six digits of a long id, and a float fifteen.
_ROUNDED = re.compile(r"-?(\d([.,]\d+[eE]\+?|[eE]\+)\d{1,3}|\d{16,}[.,]0)")
# A spreadsheet uses scientific notation from this magnitude, with six significant digits.
_MIN_ROUNDED_FLOAT = 1e11
_NULL_WORD_COLUMN = ByteColumn.from_texts(NULL_WORDS)
_MAX_NULL_WORD_BYTES = max(map(len, NULL_WORDS))
_ZERO, _NINE, _MINUS = b"09-"
_NUMBER_MARKS, _EXPONENT_MARKS = tuple(b".,' +"), tuple(b"eE")
_REPLACEMENT_BYTES = tuple("\ufffd".encode())
_MAX_ASCII = 0x7F


def normalize_ids(name: str, ids: ByteColumn, mapping: Mapping) -> tuple[ByteColumn, Rejections]:
    """Return the trimmed `ids` of the field `name` as they are stored, and rejections by row."""
    if mapping.id_types.get(name) == "text":
        return ids, {}
    if mapping.id_types.get(name) == "uuid":
        ids = normalize_uuids(ids)
    is_candidate = find_candidates(ids)
    if not is_candidate.any():
        return ids, {}
    distinct, indices = ids.find_distinct()
    texts = distinct.to_texts()
    causes: Rejections = {}
    for index in np.unique(indices[is_candidate]).tolist():
        result = _normalize_id(name, texts[index], mapping)
        if isinstance(result, Rejection):
            causes[index] = result
        else:
            texts[index] = result
    rows = np.flatnonzero(np.isin(indices, list(causes))).tolist()
    return encode_texts(texts).take(indices), {row: causes[indices[row]] for row in rows}


def find_candidates(ids: ByteColumn) -> Flags:
    """Return which of `ids` may be changed or rejected unless their type is text."""
    is_candidate = np.zeros(ids.size, np.bool_)
    _mark_candidates(ids, _NULL_WORD_COLUMN, is_candidate)
    return is_candidate


def find_rounded_floats(name: str, values: list[Any], mapping: Mapping) -> Rejections:
    """Reject each float among the `values` of `name` that has only a spreadsheet's digits."""
    if name in mapping.id_types or float not in set(map(type, values)):
        return {}
    return {
        row: _build_rounding_rejection(name)
        for row, value in enumerate(values)
        if type(value) is float
        and _MIN_ROUNDED_FLOAT <= abs(value) < 2**53
        and float(f"{value:.5e}") == value
    }


def _normalize_id(name: str, text: str, mapping: Mapping) -> str | Rejection:
    id_type = mapping.id_types.get(name)
    is_name = mapping.value_types[name] == "name"
    # Among the names of an application, the country NA is Namibia.
    if text in NULL_WORDS and (name in FIELDS or not is_name):
        if not mapping.rejects_null_words(name):
            return ""
        message = f"is a null, such as NULL or NA: give --id-type {name}=text if it is an id"
        return Rejection(name, RejectionCode.MISSING_FIELD, message)
    if "\ufffd" in text and not is_name:
        message = (
            "has U+FFFD or half a surrogate pair, so it was invalid text and may equal another id: "
            f"correct its encoding, or give --id-type {name}=text"
        )
        return Rejection(name, RejectionCode.INVALID_VALUE, message)
    if _ROUNDED.fullmatch(text):
        return _build_rounding_rejection(name)
    whole, grouped = _WHOLE_NUMBER.fullmatch(text), _GROUPED_NUMBER.fullmatch(text)
    if not (whole or grouped) or id_type == "dotted" or (is_name and not id_type):
        return text
    if id_type != "number":
        message = (
            f"is a formatted number: give --id-type {name}=number to read only its integer's "
            f"digits, or --id-type {name}=text to read it unchanged"
        )
        return Rejection(name, RejectionCode.AMBIGUOUS_ID, message)
    if grouped and (single_group := _SINGLE_GROUP.fullmatch(text)):
        # 12.000 is 12 in a decimal column, and 12000 in a German spreadsheet.
        if whole and not mapping.decimal_mark and single_group[1] == ".":
            message = "has a decimal mark or a thousands separator: give --decimal-mark"
            return Rejection(name, RejectionCode.AMBIGUOUS_ID, message)
        if single_group[1] == (mapping.decimal_mark or "."):
            message = f"is not an integer: check --decimal-mark, or give --id-type {name}=text"
            return whole[1] if whole else Rejection(name, RejectionCode.AMBIGUOUS_ID, message)
    return re.sub("[^-0-9]", "", grouped[1]) if grouped else _WHOLE_NUMBER.sub(r"\1", text)


def _build_rounding_rejection(name: str) -> Rejection:
    message = (
        "a spreadsheet or a float has rounded the id: export that column as text, "
        f"or give --id-type {name}=text if it is correct"
    )
    return Rejection(name, RejectionCode.AMBIGUOUS_ID, message)


@kernel
def _mark_candidates(ids: ByteColumn, null_words: ByteColumn, is_candidate: Flags) -> None:
    """Mark the null words, the ids with U+FFFD, and the digits with a number's mark among them."""
    data, first, end = ids
    for row in range(len(first)):
        start, stop = first[row], end[row]
        if start == stop:
            continue
        if _ZERO <= data[start] <= _NINE or data[start] == _MINUS:
            for index in range(start + 1, stop):
                byte = data[index]
                if _ZERO <= byte <= _NINE or byte in _EXPONENT_MARKS:
                    continue
                is_candidate[row] = byte > _MAX_ASCII or byte in _NUMBER_MARKS
                if not is_candidate[row]:
                    break
        elif stop - start <= _MAX_NULL_WORD_BYTES:
            words, word_first, word_end = null_words
            for i in range(len(word_first)):
                if word_end[i] - word_first[i] == stop - start:
                    order = compare_bytes(data, start, stop, words, word_first[i], word_end[i])
                    is_candidate[row] |= order == 0
        for index in range(start, stop - 2):
            if data[index] == _REPLACEMENT_BYTES[0]:
                is_candidate[row] |= (data[index + 1], data[index + 2]) == _REPLACEMENT_BYTES[1:]
