"""The server's listening address and its authorization rules."""

import hmac
import ipaddress
import os
import re
import socket
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from renown_models import extras
from renown_models.errors import RenownError
from renown_models.files import read_secret

_HOST_HEADER = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d+)?")


Audience = Literal["staff", "public"]


@dataclass(frozen=True)
class Access:
    """`token` authorizes every route, and `public_token` only what a worker may see."""

    host: str
    port: int
    token: str | None = field(default=None, repr=False)
    public_token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        extras.require_extra("serve")
        if self.token is None and not is_loopback(self.host):
            raise RenownError(
                f"on {self.host!r} other machines could read every worker's record: "
                "set RENOWN_TOKEN, or give --token-file"
            )
        for token in (self.token, self.public_token):
            if token is not None and not re.fullmatch(r"[!-~]+", token):
                raise RenownError("a token must be printable ASCII, with no spaces, and not empty")
        if self.public_token and self.token in (None, self.public_token):
            raise RenownError(
                "RENOWN_PUBLIC_TOKEN requires RENOWN_TOKEN to be set, to a different value"
            )

    @staticmethod
    def from_options(
        host: str, port: int, token_file: Path | None, public_token_file: Path | None = None
    ) -> Access:
        """Read each token from its file if there is one, or else from the environment."""
        token = _read_token(token_file, "RENOWN_TOKEN")
        return Access(host, port, token, _read_token(public_token_file, "RENOWN_PUBLIC_TOKEN"))

    def get_audience(self, token: str) -> Audience | None:
        """Return the audience that `token` authenticates, or None if it is invalid."""
        if self.token is None or hmac.compare_digest(token.encode(), self.token.encode()):
            return "staff"
        if self.public_token and hmac.compare_digest(token.encode(), self.public_token.encode()):
            return "public"
        return None

    def is_host_allowed(self, host_header: str) -> bool:
        """Without a token, allow only a loopback `host_header`, to prevent DNS rebinding."""
        match = _HOST_HEADER.fullmatch(host_header)
        return self.token is not None or bool(match and is_loopback(match[1] or match[2]))

    def open_listener(self) -> socket.socket:
        """Return a listening socket on `host` and `port`."""
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            listener = socket.create_server((self.host, self.port), family=family, backlog=2048)
        except OSError as error:
            raise RenownError(f"cannot listen: {error.strerror}. Try another --port") from None
        # Connections inherit TCP_NODELAY. Without it, delayed ACKs add 40 ms to each response.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return listener


def _read_token(file: Path | None, variable: str) -> str | None:
    return read_secret(file).strip() if file else os.environ.get(variable) or None


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or "localhost"."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def format_url(listener: socket.socket) -> str:
    """Return the HTTP URL of `listener`."""
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
