"""Simulated input events, either clean or with duplicates, delays and corrections."""

import io
import json
import random
from pathlib import Path

import polars as pl

from renown_models.simulation.marketplace import simulate_market


def simulate_events(count: int, workers: int, seed: int, **options: object) -> list[bytes]:
    """Return `count` JSON events of `workers` in time order. `options` go to the simulator."""
    return encode_json_events(simulate_market(count, workers, seed, **options))


def encode_json_events(log: pl.DataFrame) -> list[bytes]:
    """Encode each row of `log` as a JSON event whose first key is `worker_id`."""
    columns = log.select("worker_id", pl.exclude("worker_id", "true_quality"))
    buffer = io.BytesIO()
    columns.write_ndjson(buffer)
    return buffer.getvalue().splitlines()


def write_log(path: Path, events: list[bytes]) -> Path:
    """Write `events` to `path` as JSON Lines, and return `path`."""
    path.write_bytes(b"\n".join(events))
    return path


def extract_worker_id(event: bytes) -> bytes:
    """Return the first value of `event`: its worker id, or else its task id."""
    return event.split(b'"', 4)[3]


def disturb_events(events: list[bytes], seed: int, **rates: float) -> list[bytes]:
    """Return `events` with random disturbances, each applied with its probability in `rates`.

    The keys are `late`, `amended`, `repeated`, `unrated`, `voided`, `erased` and `disputed`. A
    disputed event gets a dated void and, half of the time, a restore, in either order. Late events
    and corrections are delayed by up to a fifth of the stream.
    """
    rng = random.Random(seed)
    positioned_events: list[tuple[float, bytes]] = []
    kinds = [*rates, None]
    weights = [*rates.values(), 1 - sum(rates.values())]
    for index, kind in enumerate(rng.choices(kinds, weights, k=len(events))):
        event = events[index]
        if kind != "late":
            positioned_events.append((index, event))
        for follow_up in _build_follow_ups(event, kind, rng) if kind else ():
            # A tenth of the corrections arrive before their event.
            delay = rng.uniform(0 if kind == "late" else -0.02, 0.2) * len(events)
            positioned_events.append((index + delay, follow_up))
    return [event for _, event in sorted(positioned_events, key=lambda pair: pair[0])]


def split_into_parts(events: list[bytes], seed: int, rate: float, first_index: int) -> list[bytes]:
    """Split tasks from `first_index` on, with the probability `rate`, into an order and a review.

    The review names no worker, and arrives before or after its order. A tenth are also withdrawn.
    """
    rng = random.Random(seed)
    positioned_events: list[tuple[float, bytes]] = list(enumerate(events))
    for index in range(first_index, len(events)):
        if rng.random() > rate or (order := json.loads(events[index])).keys() & {
            "type",
            "revision",
        }:
            continue
        key = {"task_id": order["task_id"], "rated_at": order["completed_at"]}
        parts = [key | {"type": "task.rated", "rating": order.pop("rating")}]
        if rng.random() < 0.1:
            parts.append(key | {"type": "task.rating_withdrawn"})
        positioned_events[index] = (index, _encode_event(order | {"type": "task.described"}))
        for part in parts:
            delay = rng.uniform(-0.05, 0.05) * len(events)
            positioned_events.append((index + delay, _encode_event(part)))
    return [event for _, event in sorted(positioned_events, key=lambda pair: pair[0])]


def split_event(event: bytes) -> tuple[bytes, bytes]:
    """Return the order of `event`, and a review that names only its task id."""
    order = json.loads(event)
    review = {"task_id": order["task_id"], "rated_at": order["completed_at"]}
    review["rating"] = order.pop("rating")
    return _encode_event(order), _encode_event(review)


def _encode_event(event: dict) -> bytes:
    return json.dumps(event, separators=(",", ":")).encode()


def _build_follow_ups(original: bytes, kind: str, rng: random.Random) -> list[bytes]:
    event = json.loads(original)
    worker = {"worker_id": event["worker_id"]}
    task = worker | {"task_id": event["task_id"]}
    decisions = [
        task | {"type": action, "decided_at": f"2025-01-0{day}T00:00:00Z", "actor": "support"}
        for day, action in enumerate(("task.voided", "task.restored"), 1)
    ]
    follow_ups = {
        "amended": [event | {"revision": 1, "rating": rng.randint(1, 5)}],
        "unrated": [event | {"revision": 1, "rating": None}],
        "voided": [task | {"type": "task.voided"}],
        "disputed": decisions[: rng.randint(1, 2)],
        "erased": [worker | {"type": "worker.erased"}],
    }.get(kind, [])
    return list(map(_encode_event, follow_ups)) or [original]
