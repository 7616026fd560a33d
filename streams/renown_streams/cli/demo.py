"""`renown demo`."""

from typing import Annotated

import typer

from renown_streams.cli.serve import DEFAULT_HOST, DEFAULT_PORT, Host, Port, TokenFile

commands = typer.Typer()


@commands.command("demo")
def run_demo(
    serve: Annotated[
        bool, typer.Option("--serve", help="Show the page, on a market that keeps moving.")
    ] = False,
    tasks: Annotated[int, typer.Option(min=100, help="How many to simulate.")] = 12_000,
    workers: Annotated[int, typer.Option(min=10, help="How many do them.")] = 300,
    seed: Annotated[int, typer.Option(min=0, help="Each gives another market.")] = 1,
    host: Host = DEFAULT_HOST,
    port: Port = DEFAULT_PORT,
    token_file: TokenFile = None,
) -> None:
    """Simulate a marketplace, fit a model, stream it and watch scores move. Needs no services."""
    from renown_streams.web.access import Access

    access = Access.from_options(host, port, token_file) if serve else None

    from renown_streams.demo import runner

    with runner.set_up_demo(tasks, workers, seed) as demo:
        if access:
            runner.run_in_browser(demo, access)
        else:
            runner.run_in_terminal(demo)
