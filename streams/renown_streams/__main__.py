"""`python -m renown_streams` is the `renown` command."""

from renown_streams.cli.main import main

main()
