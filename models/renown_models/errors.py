"""The base class of user-facing errors."""


class RenownError(Exception):
    """An error that the user can fix. The message names the cause and needs no traceback."""
