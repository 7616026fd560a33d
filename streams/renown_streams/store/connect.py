"""Opening a store by its URL or path."""

import re
from pathlib import Path

from renown_models.errors import RenownError
from renown_streams.store.base import Store
from renown_streams.store.sqlite_store import IN_MEMORY, SqliteStore
from renown_streams.urls import Url


def is_sqlite_path(location: str) -> bool:
    """Return whether `location` is an SQLite path.

    A mistyped URL with a password is not a path, because error messages print paths.
    """
    return "://" not in location and (not re.search(r":.*@", location) or Path(location).exists())


def is_missing_file(location: str) -> bool:
    """Return whether `location` is an SQLite path with no database yet."""
    path = Path(location)
    return is_sqlite_path(location) and not (path.exists() and path.stat().st_size)


def connect_for_reading(location: str) -> Store:
    """Open the store at `location`. A missing SQLite file reads as empty, and is not created."""
    if not is_missing_file(location):
        return connect(location)
    store = SqliteStore(IN_MEMORY, create=True)
    store.name = location
    return store


def connect(location: str, *, create: bool = False) -> Store:
    """Open the store at the URL or path `location`. If `create`, create a missing SQLite file."""
    if is_missing_file(location) and not create:
        raise RenownError(f"there is no store at {location}: create one with `renown replay`")
    if is_sqlite_path(location):
        return SqliteStore(Path(location), create)
    from renown_streams.credentials import Credentials
    from renown_streams.store.redis_client import SCHEMES
    from renown_streams.store.redis_store import RedisStore

    url = Url.parse(location)
    if not url:
        raise RenownError("invalid store URL: expected redis://[USER:PASSWORD@]HOST:PORT")
    if url.scheme not in SCHEMES:
        choices = ", ".join(f"{scheme}://" for scheme in SCHEMES)
        raise RenownError(f"unsupported store scheme {url.scheme}://: use {choices} or a file path")
    return RedisStore(url, Credentials.from_environment())
