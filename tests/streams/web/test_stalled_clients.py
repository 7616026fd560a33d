"""Clients that stop sending or stop reading."""

import logging
import socket
from contextlib import ExitStack, suppress

import pytest
import typer

from renown_streams.cli import serve
from renown_streams.web import server as web_server
from scripts.harness.servers import HOST, wait_until
from tests.streams.examples import create_store_metadata
from tests.streams.web.server_thread import parse_events, run_server

HEAD = b" HTTP/1.1\r\nHost: localhost\r\n"


def send_raw_request(server, request):
    client = socket.create_connection((HOST, server.client.base_url.port), timeout=30)
    client.sendall(request)
    return client


def test_incomplete_request_times_out_and_stream_does_not(monkeypatch, caplog):
    monkeypatch.setattr(web_server, "REQUEST_TIMEOUT_SECONDS", 1)
    partial_requests = [
        b"",
        b"GET /ready" + HEAD,
        b"POST /api/rank" + HEAD + b"Content-Length: 99\r\n\r\n{",
        b"GET /ready" + HEAD + b"\r\nGET /rea",
    ]
    with (
        run_server(create_store_metadata().store) as server,
        server.client.stream("GET", "/api/changes") as live,
    ):
        events = parse_events(live)
        next(events)
        for client in [send_raw_request(server, request) for request in partial_requests]:
            with client, suppress(ConnectionResetError):
                while client.recv(4096):
                    pass
        server.publish([b"{}"])
        assert next(events) == ("change", {})
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_shutdown_with_stalled_streams_logs_no_warning(monkeypatch, caplog):
    monkeypatch.setattr(web_server, "SHUTDOWN_TIMEOUT_SECONDS", 1)
    with ExitStack() as clients, run_server(create_store_metadata().store) as server:
        for _ in range(5):
            clients.enter_context(send_raw_request(server, b"GET /api/changes" + HEAD + b"\r\n"))
        wait_until(lambda: server.feed.listener_count == 5, "the listeners")
        server.publish([b"x" * 10_000] * 1500)
        wait_until(lambda: server.feed.backlog_bytes, "the changes")
        server.client.get("/ready")
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_the_address_that_kubernetes_puts_in_renown_port_is_not_a_port(monkeypatch):
    address = "tcp://10.0.0.7:80"
    monkeypatch.setenv("RENOWN_PORT", address)
    assert (serve._parse_port(address), serve._parse_port("81"), serve._parse_port(0)) == (
        8000,
        81,
        0,
    )
    for invalid in ("tcp://typed:1", "65536", "-1", "http"):
        with pytest.raises(typer.BadParameter):
            serve._parse_port(invalid)
