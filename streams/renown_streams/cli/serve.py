"""`renown serve`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from renown_streams.cli import options
from renown_streams.cli.console import configure_logging
from renown_streams.events import topic_names

commands = typer.Typer()

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000

Host = Annotated[str, typer.Option(metavar="ADDRESS", help="Beyond loopback, a token is required.")]


def _parse_port(value: str | int) -> int:
    # Kubernetes sets RENOWN_PORT to the address of any Service that is named renown.
    if str(value).startswith("tcp://") and value == os.environ.get("RENOWN_PORT"):
        return DEFAULT_PORT
    if str(value).isdecimal() and int(value) < 65_536:
        return int(value)
    raise typer.BadParameter("it must be a number from 0 to 65535")


Port = Annotated[
    int, typer.Option(parser=_parse_port, metavar="NUMBER", help="0 picks a free one.")
]
TokenFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Holds the token that clients send. Or set RENOWN_TOKEN."),
]


@commands.command("serve")
def serve_api(
    store: options.Store = options.DEFAULT_STORE,
    kafka: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Brokers, for live changes and erasures."),
    ] = None,
    changes_topic: options.OptionalChangesTopic = None,
    host: Host = DEFAULT_HOST,
    port: Port = DEFAULT_PORT,
    token_file: TokenFile = None,
    public_token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Holds a token for only what a worker may see. Or set RENOWN_PUBLIC_TOKEN.",
        ),
    ] = None,
    index: Annotated[
        bool, typer.Option(help="Answer `top` from memory. Without it, each one scans the store.")
    ] = True,
) -> None:
    """Serve the read-only HTTP API, its docs, the stream of changes and the page."""
    import asyncio
    import logging
    from contextlib import closing

    from renown_streams.web.access import Access, format_url

    access = Access.from_options(host, port, token_file, public_token_file)

    from renown_streams.queries.reputations import Reputations
    from renown_streams.store.connect import connect
    from renown_streams.web.server import Server

    configure_logging()
    with closing(connect(store)) as opened_store, access.open_listener() as listener:
        if kafka:
            from renown_streams.kafka.connection import Connection
            from renown_streams.ledger.erasure_filter import ErasureFilter
            from renown_streams.store.shard_metadata import read_shards
            from renown_streams.web.erasure_source import ErasureSource
            from renown_streams.web.topic_source import TopicSource

            connection = Connection(kafka)
            shards = read_shards(opened_store)
            topic = changes_topic or shards[0].changes_topic or topic_names.CHANGES_TOPIC
            view = ErasureFilter(opened_store)
            server = Server(Reputations(view), access, TopicSource(connection, topic), index)
            erasures = ErasureSource(connection, topic, view, shards)
            asyncio.run(erasures.refresh())
            server.background_jobs.append(erasures.run)
        else:
            server = Server(Reputations(opened_store), access, None, index)
        logging.getLogger(__name__).info("serving on %s", format_url(listener))
        server.run_until_signalled(listener)
