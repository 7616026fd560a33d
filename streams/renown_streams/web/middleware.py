"""Authorization, size limits and security headers for every request."""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from renown_streams.queries.limits import MAX_APPLICANTS
from renown_streams.web.access import Access

MAX_BODY_BYTES = 4_000_000
MAX_QUERY_BYTES = 60_000
# Parsing and validation need up to 1 kB for each value, however short it is.
MAX_BODY_VALUES = 2 * MAX_APPLICANTS
# Each value after the first follows a `,`, `[` or `{` that is outside a string.
_TOO_MANY_VALUES = re.compile(
    rb'(?:(?:[^",\[{]++|"(?:[^"\\]++|\\.)*+")*+[,\[{]){%d}+' % MAX_BODY_VALUES, re.DOTALL
)

# These routes also reject `at` and the staff explanation for the public token.
_PUBLIC_PATHS = ("/api/score", "/api/rank", "/api/top", "/api/profile", "/api/explain")
PUBLIC_TOKEN_ERROR = (
    "the public token opens only score, rank, top, profile and explain?for=worker, without `at`"
)

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; img-src 'self'"
)
_SECURITY_HEADERS = {
    "Content-Security-Policy": f"{_POLICY}; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
# Swagger UI has icons in data URLs, and does not support Trusted Types.
_DOCS_HEADERS = _SECURITY_HEADERS | {"Content-Security-Policy": f"{_POLICY} data:"}


class AccessMiddleware:
    """ASGI middleware that enforces `access` in front of `app`."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        body = bytearray()

        async def receive_within_limit() -> Message:
            message = await receive()
            body.extend(message.get("body", b""))
            if len(body) > MAX_BODY_BYTES:
                raise HTTPException(413, f"the body is larger than {MAX_BODY_BYTES:,} bytes")
            if not message.get("more_body") and _TOO_MANY_VALUES.match(body):
                raise HTTPException(
                    422,
                    f"the body has more than {MAX_BODY_VALUES:,} JSON values: `workers` takes at "
                    f"most {MAX_APPLICANTS:,}",
                )
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = _DOCS_HEADERS if scope["path"] == "/docs" else _SECURITY_HEADERS
                MutableHeaders(scope=message).update(headers)
            await send(message)

        handler = self._check_request(scope) or self._app
        await handler(scope, receive_within_limit, send_with_headers)

    def _check_request(self, scope: Scope) -> JSONResponse | None:
        """Return an error response, or None. Paths outside /api have no worker data or token."""
        headers = Headers(scope=scope)
        if not self._access.is_host_allowed(headers.get("host", "")):
            return build_error_response(
                403, "without a token, this server answers only to localhost"
            )
        scheme, _, token = headers.get("authorization", "").partition(" ")
        audience = self._access.get_audience(token.strip() if scheme.lower() == "bearer" else "")
        is_api_path = scope["path"].startswith("/api/")
        if is_api_path and not audience:
            response = build_error_response(
                401, "send the token in the header `Authorization: Bearer TOKEN`"
            )
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        scope.setdefault("state", {})["audience"] = audience
        if is_api_path and audience == "public" and scope["path"] not in _PUBLIC_PATHS:
            return build_error_response(403, PUBLIC_TOKEN_ERROR)
        if len(scope["query_string"]) > MAX_QUERY_BYTES:
            return build_error_response(
                414, f"the query is longer than {MAX_QUERY_BYTES:,} bytes: use POST"
            )
        return None


def build_error_response(status: int, detail: str) -> JSONResponse:
    """Return a JSON error response with `status` and `detail`."""
    return JSONResponse({"detail": detail}, status)
