"""A read-only mock Schema Registry on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


class RegistryHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        path = unquote(url.path)[1:].removeprefix("schemas/")
        subject = dict(parse_qsl(url.query)).get("subject")
        schema = self.server.schemas.get((path, subject)) or self.server.schemas.get(path)
        status = self.server.failure or (200 if schema else 404)
        body = schema if status == 200 else {"error_code": status * 100 + 3, "message": "no"}
        self.server.requests += 1
        self.send_response(status)
        self.end_headers()
        self.wfile.write(self.server.page or json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def run_schema_registry(schemas):
    """Serve `schemas`, which maps paths such as `ids/1` to response bodies.

    The key `(path, subject)` stands for a schema in another context, which only that subject finds.
    Set `failure` on the yielded server to an HTTP status to make every request fail, and `page` to
    the bytes of every response.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), RegistryHandler) as server:
        server.failure = server.page = None
        server.requests = 0
        server.schemas = schemas
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def add_wire_header(schema_id, body):
    """Prefix `body` with the Confluent wire format's magic byte and `schema_id`."""
    return b"\0" + schema_id.to_bytes(4) + body
