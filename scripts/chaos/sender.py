"""The marketplace's producer, which records the offset of each event that it sends."""

import random
import time
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor

from scripts.harness.market import Market
from scripts.harness.traffic import extract_worker_id

STEP_COUNT = 50
DURATION_SECONDS = 2


class Sender:
    """Half of the events have no key, so the updaters also race for the same workers."""

    def __init__(self, market: Market, seed: int) -> None:
        self._market = market
        self._rng = random.Random(seed)
        self._thread = ThreadPoolExecutor(1)
        self._sending = list[Future]()
        self._delivered: dict[int, list[tuple[int, bytes]]] = defaultdict(list)
        self._errors: list[object] = []

    def start(self, events: list[bytes]) -> None:
        """Send `events` at a steady rate, in the background."""
        self._sending.append(self._thread.submit(self._send, events, DURATION_SECONDS / STEP_COUNT))

    def send(self, events: list[bytes]) -> None:
        self._sending.append(self._thread.submit(self._send, events, 0))
        self.wait()

    def wait(self) -> None:
        while self._sending:
            self._sending.pop().result()

    def get_delivered(self, partition: int, first: int, last: int) -> list[bytes]:
        """Return the events at offsets `first` to `last` of `partition`, also in deleted topics."""
        return [event for offset, event in self._delivered[partition] if first <= offset <= last]

    def _send(self, events: list[bytes], delay: float) -> None:
        producer = self._market.get_producer(message_timeout_ms=0)
        topic = self._market.topic
        for step in range(STEP_COUNT):
            for event in events[
                len(events) * step // STEP_COUNT : len(events) * (step + 1) // STEP_COUNT
            ]:
                key = extract_worker_id(event) if self._rng.random() < 0.5 else None
                producer.produce(topic, event, key, on_delivery=self._record_delivery)
            time.sleep(delay)
        assert producer.flush(300) == 0 and not self._errors, self._errors[:3]

    def _record_delivery(self, error, record) -> None:
        if error:
            self._errors.append(error)
        else:
            self._delivered[record.partition()].append((record.offset(), record.value()))
