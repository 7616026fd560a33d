"""Tokens for SASL OAUTHBEARER: from a file, or from an identity provider by client credentials."""

import asyncio
import base64
import logging
import time
import urllib.request
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode, urlsplit

from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError
from pydantic import BaseModel, ValidationError

from renown_models.errors import RenownError
from renown_models.files import read_secret
from renown_streams.credentials import Credentials, create_tls_context

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10
REFRESH_FRACTION = 0.5  # of a token's lifetime


class _TokenResponse(BaseModel):
    access_token: str
    expires_in: float = 60


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """aiokafka calls `token` for each new connection, so a renewed token file takes effect."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._token = ""
        self._refresh_at = 0.0
        url = credentials.kafka_oauth_token_url
        if bool(credentials.kafka_oauth_token_file) == bool(url):
            raise RenownError(
                "OAUTHBEARER needs one of RENOWN_KAFKA_OAUTH_TOKEN_FILE and "
                "RENOWN_KAFKA_OAUTH_TOKEN_URL"
            )
        if url and not credentials.kafka_username:
            raise RenownError(
                "RENOWN_KAFKA_OAUTH_TOKEN_URL needs the client's id as RENOWN_KAFKA_USERNAME"
            )
        schemes = ("https", "http") if credentials.kafka_tls is False else ("https",)
        if url and urlsplit(url).scheme not in schemes:
            raise RenownError("RENOWN_KAFKA_OAUTH_TOKEN_URL must start with https://")
        pairs = [p.strip() for p in credentials.kafka_oauth_extensions.split(",") if p.strip()]
        if not all("=" in pair for pair in pairs):
            raise RenownError("RENOWN_KAFKA_OAUTH_EXTENSIONS takes NAME=VALUE, joined by commas")
        self._extensions = dict(pair.split("=", 1) for pair in pairs)

    async def token(self) -> str:
        try:
            if file := self._credentials.kafka_oauth_token_file:
                return read_secret(file).strip()
            if time.monotonic() >= self._refresh_at:
                response = await asyncio.to_thread(self._request_token)
                self._token = response.access_token
                self._refresh_at = time.monotonic() + REFRESH_FRACTION * response.expires_in
        except (OSError, RenownError, ValidationError) as error:
            cause = "invalid response" if isinstance(error, ValidationError) else error
            log.error("no OAuth token: %s", cause)
            # aiokafka treats this as a failed connection, discards the reason and retries.
            raise KafkaConnectionError(f"no OAuth token: {cause}") from None
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def _request_token(self) -> _TokenResponse:
        """Perform the client credentials grant of RFC 6749, section 4.4."""
        credentials = self._credentials
        form = {"grant_type": "client_credentials", "scope": credentials.kafka_oauth_scope}
        client_id = quote_plus(credentials.kafka_username or "")
        login = f"{client_id}:{quote_plus(credentials.require_kafka_password())}"
        request = urllib.request.Request(
            credentials.kafka_oauth_token_url or "",
            urlencode({name: value for name, value in form.items() if value}).encode(),
        )
        authorization = f"Basic {base64.b64encode(login.encode()).decode()}"
        request.add_unredirected_header("Authorization", authorization)
        try:
            with urllib.request.urlopen(
                request, timeout=TIMEOUT_SECONDS, context=create_tls_context()
            ) as response:
                return _TokenResponse.model_validate_json(response.read())
        except HTTPError as error:
            raise OSError(f"the identity provider returned HTTP {error.code}") from None
