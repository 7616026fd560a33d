"""Escaping users' text for terminals and spreadsheets. This module has no slow imports."""

import json
import re

# C0 except tab and newline, DEL, C1, bidirectional embeddings, overrides and isolates, and the
# noncharacters that the CSV parser uses as placeholders.
_CONTROL = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufdd0-\ufdef]"
# With the full-width forms. The apostrophe is included so that distinct texts stay distinct.
_FORMULA_START = r"[-=+@'\t\n\uff0d\uff1d\uff0b\uff20]"
# Matches every cell that `escape_cell` changes. It is valid in Python and in Polars.
UNSAFE_CELL_PATTERN = f"^{_FORMULA_START}|{_CONTROL}"

_CONTROL_REGEX = re.compile(_CONTROL)
_FORMULA_REGEX = re.compile(rf"(?!-[0-9]+(\.[0-9]+)?\Z){_FORMULA_START}")


def escape_unprintable(text: str) -> str:
    """Return `text` with control and direction characters escaped, as in `\\x1b`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def escape_lines(text: str) -> str:
    """Apply `escape_unprintable` to each line of `text`."""
    return "\n".join(map(escape_unprintable, text.split("\n")))


def escape_json_controls(document: str) -> str:
    """Return the JSON or JSON Lines `document`, with the same values and no raw control codes."""
    return _CONTROL_REGEX.sub(lambda match: f"\\u{ord(match[0]):04x}", document)


def escape_cell(text: str) -> str:
    """Return `text` as a CSV cell that neither a spreadsheet nor a terminal interprets.

    A possible formula gets a leading apostrophe. Text with a control character becomes an
    apostrophe and a JSON string. No formula starts with a quote, so the two forms are distinct.
    """
    if _CONTROL_REGEX.search(text):
        return "'" + escape_json_controls(json.dumps(text, ensure_ascii=False))
    return f"'{text}" if _FORMULA_REGEX.match(text) else text


def unescape_cell(cell: str) -> str:
    """Invert `escape_cell`. A `cell` that it cannot have produced is returned unchanged."""
    if not cell.startswith("'\""):
        return cell[1:] if cell.startswith("'") and _FORMULA_REGEX.match(cell, 1) else cell
    try:
        return json.loads(cell[1:]).encode().decode()  # type: ignore[no-any-return]
    except ValueError:  # invalid JSON, or a lone surrogate
        return cell
