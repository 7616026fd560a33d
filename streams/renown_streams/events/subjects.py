"""A store's subject: the kind of party that it scores, such as `worker` or `client`."""

import re

from renown_models.errors import RenownError

DEFAULT_SUBJECT = "worker"


def validate_subject(subject: str) -> str:
    """Return `subject`, or raise if it is not a valid name."""
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,63}", subject):
        raise RenownError(
            f"invalid subject {subject!r}: expected up to 64 lower-case letters, digits, - or _, "
            "starting with a letter"
        )
    return subject


def get_id_key(subject: str) -> str:
    """Return the JSON key of the scored party's id in a canonical event for `subject`.

    A reader that ignores headers, such as release 0.2, rejects an event without `worker_id`.
    """
    return "worker_id" if subject == DEFAULT_SUBJECT else "subject_id"
