"""CSV on standard output, with text escaped for spreadsheets and terminals."""

import csv
import sys
from collections.abc import Iterable, Sequence

from renown_models.escaping import escape_cell


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `header` and `rows`. Text cells are escaped."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(
        [escape_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
