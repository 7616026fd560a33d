"""Truncating a broker's partitions on disk, as a power failure or an unclean election does."""

import os
from pathlib import Path

from scripts.harness.servers import Kafka


class LogSnapshot:
    """The current sizes of the log segments of `topics` on `brokers`."""

    def __init__(self, brokers: list[Kafka], *topics: str) -> None:
        self._brokers = brokers
        self._topics = topics
        self._sizes = {path: path.stat().st_size for path in self._list_segments()}

    def truncate(self) -> None:
        """Kill the brokers, discard the records written since the snapshot, and restart them."""
        for broker in self._brokers:
            broker.kill()
        for path in self._list_segments():
            if path in self._sizes:
                os.truncate(path, min(self._sizes[path], path.stat().st_size))
            else:
                for part in path.parent.glob(f"{path.stem}.*"):
                    part.unlink()
        for broker in self._brokers:
            broker.launch()
        for broker in self._brokers:
            broker.start()

    def _list_segments(self) -> list[Path]:
        return [
            path
            for broker in self._brokers
            for topic in self._topics
            for path in broker.directory.glob(f"data/{topic}-[0-9]/*.log")
        ]
