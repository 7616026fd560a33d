"""A TCP proxy to a loopback port, which can delay, rewrite or drop replies."""

import socket
import threading
import time
from contextlib import suppress
from typing import Self

from scripts.harness.servers import HOST, find_free_port


class Proxy:
    """Forwards to `target_port`, and delays each reply by `delay` seconds.

    The next request that contains the bytes `drop_reply_to` is forwarded, but its connection is
    closed before the reply. `rewrites` maps bytes in replies to their replacements.
    """

    def __init__(self, target_port: int, delay: float = 0) -> None:
        self.port = find_free_port()
        self._target_port = target_port
        self._delay = delay
        self.drop_reply_to: bytes | None = None
        self.rewrites: dict[bytes, bytes] = {}
        self._listener = socket.create_server((HOST, self.port))
        self._clients: list[socket.socket] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept_connections, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for client in self._clients:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def _accept_connections(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._clients.append(client)
                server = socket.create_connection((HOST, self._target_port))
                request_pending = threading.Event()
                drop_reply = threading.Event()
                for endpoint, relay in (
                    (client, self._forward_requests),
                    (server, self._forward_replies),
                ):
                    endpoint.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    arguments = (client, server, request_pending, drop_reply)
                    threading.Thread(target=relay, args=arguments, daemon=True).start()

    def _forward_requests(self, client, server, request_pending, drop_reply) -> None:
        with suppress(OSError), server:
            while data := client.recv(1 << 20):
                if self.drop_reply_to and self.drop_reply_to in data:
                    self.drop_reply_to = None
                    drop_reply.set()
                request_pending.set()
                server.sendall(data)

    def _forward_replies(self, client, server, request_pending, drop_reply) -> None:
        with suppress(OSError), client:
            while (data := server.recv(1 << 20)) and not drop_reply.is_set():
                if request_pending.is_set():
                    request_pending.clear()
                    time.sleep(self._delay)
                for old, new in self.rewrites.items():
                    data = data.replace(old, new)
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)
