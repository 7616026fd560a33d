"""Creating a Redis client from a store URL: standalone, cluster or Sentinel."""

import re
from typing import Any
from urllib.parse import parse_qsl, urlencode

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from renown_models.errors import RenownError
from renown_streams.credentials import EXCLUDED_VERIFY_FLAGS, Credentials
from renown_streams.urls import Url

# By deployment type: the URL syntax after the scheme, its pattern and the default port.
_URL_FORMATS = {
    "": ("HOST:PORT[/DATABASE]", r"[^,/]*(?P<database>/\d*)?", 6379),
    "cluster": ("HOST:PORT,...", r"[^/]+(?P<database>/0?)?", 6379),
    "sentinel": ("HOST:PORT,.../NAME[/DATABASE]", r"[^/]+/([^/]+)(?P<database>/\d*)?", 26379),
}
SCHEMES = [f"{name}+{key}".rstrip("+") for key in _URL_FORMATS for name in ("redis", "rediss")]


class ClientFactory:
    """Validates `url` and creates clients. Error messages omit its credentials and options."""

    def __init__(self, url: Url, credentials: Credentials) -> None:
        protocol, _, self.deployment = url.scheme.partition("+")
        syntax, pattern, default_port = _URL_FORMATS[self.deployment]
        match = re.fullmatch(pattern, url.hosts + url.path)
        if not match:
            raise RenownError(f"invalid store URL: expected {url.scheme}://{syntax}")
        self._credentials = credentials
        self._primary_name = match[1]
        hosts = url.hosts.split(",")
        query = urlencode(parse_qsl(url.query))
        self._url = f"{protocol}://{hosts[0]}{match['database'] or ''}?{query}"
        self._defaults: dict[str, Any] = {
            "username": url.username or None,
            "password": url.password or credentials.read_password("store"),
            # No retries: a repeated commit would conflict with its own first attempt.
            "retry": Retry(NoBackoff(), 0),
            "socket_connect_timeout": 5,
            "socket_timeout": 20,
        }
        if protocol == "rediss":
            self._defaults["ssl_exclude_verify_flags"] = [EXCLUDED_VERIFY_FLAGS]
        parse_url: Any = redis.connection.parse_url
        try:
            nodes = [parse_url(f"redis://{host}") for host in hosts]
            self._options = parse_url(self._url)
            redis.ConnectionPool(**self._options).make_connection()
        except ValueError, TypeError, redis.RedisError:
            raise RenownError(f"the store URL {url} has an invalid port or option") from None
        self._addresses = [(node.get("host"), node.get("port", default_port)) for node in nodes]

    def create_client(self) -> Any:
        """Return a new client. A cluster client connects immediately to load the slot map."""
        if self.deployment == "sentinel":
            return self._create_sentinel_client()
        if self.deployment == "cluster":
            cluster: Any = redis.cluster
            nodes = [cluster.ClusterNode(*address) for address in self._addresses[1:]]
            return cluster.RedisCluster.from_url(self._url, startup_nodes=nodes, **self._defaults)
        return redis.Redis.from_url(self._url, **self._defaults)

    def _create_sentinel_client(self) -> Any:
        """Return a client of the primary. Sentinels share its TLS settings but not its login."""
        options = self._defaults | self._options | {"ssl": self._url.startswith("rediss")}
        for name in ("host", "port", "connection_class"):
            options.pop(name, None)
        sentinel_options = {
            name: value for name, value in options.items() if name.startswith("ssl")
        } | {
            "username": self._credentials.sentinel_username,
            "password": self._credentials.read_password("sentinel"),
            "socket_connect_timeout": 2,
            "socket_timeout": 2,
        }
        sentinels = redis.Sentinel(self._addresses, sentinel_kwargs=sentinel_options)
        return sentinels.master_for(self._primary_name, **options)
