"""A shop's tables of orders and reviews, their settings file, and an independent join."""

import csv
import json
import random
from datetime import UTC, datetime

from tests.streams.examples import SKILLS, START

DAY = 86_400
SUB_SCORES = ("quality", "speed")
ORDER_FIELDS = {
    "task_id": "id",
    "worker_id": "seller_id",
    "employer_id": "buyer_id",
    "completed_at": "closed_at",
    "skills": "tags",
    "amount": "price",
    "outcome": "status",
}
REVIEW_FIELDS = {"task_id": "order_id", "rating": "stars", "rated_at": "created_at"}
SOURCES = {
    "orders": {"type": "task.described", "fields": ORDER_FIELDS},
    "reviews": {"type": "task.rated", "fields": REVIEW_FIELDS},
}
UNMATCHED_TASK_IDS = ["1", "2", "3"]


def format_time(day):
    return datetime.fromtimestamp(START + int(day * DAY), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def generate_tables(order_count=120, seed=0):
    """Return orders and reviews, in no order of time.

    Some orders are open, unreviewed, reviewed twice or shared by two sellers, and some reviews have
    no order. Each table has columns that are named like fields of the other.
    """
    rng = random.Random(seed)
    orders, reviews = [], []
    for order_id in range(100, 100 + order_count):
        day = rng.uniform(0, 300)
        is_open = rng.random() < 0.1
        order = {
            "id": order_id,
            "buyer_id": rng.randrange(30),
            "category": rng.choice(["code", "design"]),
            "tags": "|".join(rng.sample(SKILLS, 2)),
            "price": rng.randrange(5, 900),
            "status": "open" if is_open else "done",
            "closed_at": None if is_open else format_time(day),
            "type": "fixed",
            "rating": 99,
        }
        sellers = rng.sample(range(order_count // 15), rng.choice([1] * 9 + [2]))
        orders += [order | {"seller_id": seller} for seller in sellers]
        review_count = 0 if is_open else rng.choice([0, 1, 1, 1, 2])
        reviews += [(order_id, day + rng.uniform(1, 90)) for _ in range(review_count)]
    reviews += [(int(task_id), 5) for task_id in UNMATCHED_TASK_IDS]
    rng.shuffle(reviews)
    return orders, [
        {"id": index, "order_id": order_id, "created_at": format_time(day), "category": "praise"}
        | {name: rng.randint(1, 5) for name in ("stars", *SUB_SCORES)}
        for index, (order_id, day) in enumerate(reviews)
    ]


def join_tables(orders, reviews):
    """Return a plain event for each closed order with its latest review. The buyer 0 is a guest."""
    latest = {row["order_id"]: row for row in sorted(reviews, key=lambda row: row["created_at"])}
    return [
        {field: order[column] for field, column in ORDER_FIELDS.items()}
        | {"category": order["category"], "employer_id": order["buyer_id"] or None}
        | {"rating": review["stars"], "completed_at": review["created_at"]}
        for order in orders
        if order["closed_at"] and (review := latest.get(order["id"]))
    ]


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_settings(path, orders=None, reviews=None, **common):
    """Write the shop's settings, with further settings for `orders`, `reviews` and the top."""
    settings = {"scale": "1:5", "value_maps": {"employer_id": {"0": ""}}} | common
    settings["sources"] = {
        "orders": SOURCES["orders"] | (orders or {}),
        "reviews": SOURCES["reviews"] | (reviews or {}),
    }
    path.write_text("".join(f"{key} = {_format_toml(value)}\n" for key, value in settings.items()))
    return path


def _format_toml(value):
    if not isinstance(value, dict):
        return json.dumps(value)
    return "{" + ", ".join(f'"{key}" = {_format_toml(item)}' for key, item in value.items()) + "}"
