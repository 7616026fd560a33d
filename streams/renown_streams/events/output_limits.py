"""Limits of published records. This module has no imports, so the CLI can load it quickly."""

MIN_ESTABLISHED_TASKS = 5  # rated tasks
# A change or a profile, with its batch overhead, must fit in a broker's default size limit.
MAX_RECORD_BYTES = 500_000
# A worker's changes list their first competencies, up to this count and this size of JSON.
MAX_LISTED_COMPETENCIES = 4096
MAX_LISTED_BYTES = 400_000
