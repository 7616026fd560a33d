"""Defaults and limits. This module has no slow imports, so the command line can import it."""

from typing import Literal

from renown_streams.events.output_limits import MIN_ESTABLISHED_TASKS as MIN_ESTABLISHED_TASKS

Order = Literal["expected", "cautious"]
TaskOrder = Literal["latest", "costliest", "best"]

MAX_APPLICANTS = 10_000
MAX_JOINED_SKILLS_LENGTH = 60_000
DEFAULT_TOP_LIMIT = 10
MAX_TOP_LIMIT = 10_000
MAX_TOP_OFFSET = 10_000
MAX_NAME_SUGGESTIONS = 10  # unknown names in a query that get a suggestion
MAX_NAME_SCAN_TASKS = 250_000  # read to decide whether a name is unknown, without an index
DEFAULT_TASK_LIMIT = 20
MAX_TASK_LIMIT = 1_000
MAX_RANKED_TASKS = 500  # `explain` ranks only this many of the latest tasks by cost
MAX_CORRECTIONS = 200
