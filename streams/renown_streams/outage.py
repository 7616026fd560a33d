"""The base class of retryable errors."""

from renown_models.errors import RenownError


class OutageError(RenownError):
    """A service is temporarily unavailable. An updater pauses and retries; a command fails."""
