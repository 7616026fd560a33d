"""URL parsing that separates the credentials, so that the remainder is safe to print."""

import re
from typing import NamedTuple
from urllib.parse import unquote

# Query options whose values may contain an "@" that does not end the credentials.
_FREE_TEXT_OPTION = re.compile(r"[?&](password|username|client_name|ssl_\w+)=")
_HOST = r"(?:[\w.%-]+|\[[0-9a-fA-F:.]+\])(?::\d{0,5})?"
_LOCATION = re.compile(
    rf"(?P<hosts>(?:{_HOST}(?:,{_HOST})*)?)(?P<path>/[^?#]*)?(?:\?(?P<query>.*))?"
)


class Url(NamedTuple):
    scheme: str
    username: str
    password: str
    hosts: str
    path: str
    query: str

    @staticmethod
    def parse(text: str) -> Url | None:
        """Parse `text`. Return None if it is invalid, in which case no part is safe to print.

        The credentials end at the last "@", so only "%" needs escaping in a password.
        """
        scheme, separator, rest = text.strip().partition("://")
        login, at_sign, _ = _FREE_TEXT_OPTION.split(rest)[0].rpartition("@")
        location = _LOCATION.fullmatch(rest[len(login + at_sign) :])
        if not (separator and location and re.fullmatch(r"[A-Za-z+]+", scheme)):
            return None
        username, _, password = login.partition(":")
        hosts, path, query = location.groups("")
        return Url(scheme.lower(), unquote(username), unquote(password), hosts, path, query)

    def __repr__(self) -> str:
        """Omit the credentials and the query, which may also contain a password."""
        return f"{self.scheme}://{self.hosts}{self.path}"
