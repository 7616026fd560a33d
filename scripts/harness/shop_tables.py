"""PostgreSQL tables of orders and reviews: their settings, random changes, and their SQL join."""

import random

ORDER_COUNT = 120
SELLER_COUNT = 12
TOPICS = {"shop.public.orders": 2, "shop.public.order_reviews": 5}  # with partition counts
CONNECTOR = {"shop": {"table.include.list": "public.orders,public.order_reviews"}}
TABLES = """
create table orders (
    id int primary key, seller_id int not null, buyer_id int, category text,
    price double precision, closed_at timestamptz, type text);
create table order_reviews (
    id serial primary key, order_id int not null, stars int, comment text,
    created_at timestamp not null, deleted_at timestamp);
alter table orders replica identity full;
alter table order_reviews replica identity full;
"""
SETTINGS = """
scale = "1:5"
envelope = "debezium"
time_zone = "Asia/Tokyo"

[sources.orders]
type = "task.described"
topics = ["shop.public.orders"]

[sources.orders.fields]
task_id = "id"
worker_id = "seller_id"
employer_id = "buyer_id"
amount = "price"
completed_at = "closed_at"

[sources.reviews]
type = "task.rated"
topics = ["shop.public.order_reviews"]
fields = { task_id = "order_id", rating = "stars", text = "comment", rated_at = "created_at" }
only = { deleted_at = "" }
"""
JOIN_QUERY = """
copy (
    select distinct on (o.id)
        seller_id as worker_id, o.id as task_id, closed_at as completed_at, buyer_id as employer_id,
        category, price as amount, stars as rating, comment as text,
        created_at at time zone 'Asia/Tokyo' as rated_at
    from orders o join order_reviews r on r.order_id = o.id
    where closed_at is not null and deleted_at is null
    order by o.id, created_at desc
) to stdout csv header
"""


def build_changes(rng: random.Random, statement_count: int, may_remove: bool) -> str:
    """Return `statement_count` random statements. Unless `may_remove`, they only add or amend."""
    return "\n".join(_build_statement(rng, may_remove) for _ in range(statement_count))


def build_marker(order_id: int) -> str:
    """Return statements that add the order `order_id` and a review of it."""
    return (
        f"insert into orders (id, seller_id, closed_at) values ({order_id}, 1, '2024-01-01');"
        "insert into order_reviews (order_id, stars, created_at) "
        f"values ({order_id}, 3, '2024-01-02');"
    )


def _build_statement(rng: random.Random, may_remove: bool) -> str:
    order_id, other_id = rng.sample(range(ORDER_COUNT), 2)
    seller_id = rng.randint(1, SELLER_COUNT)
    time = f"timestamp '2024-01-01' + interval '{rng.uniform(0, 3e7)} s'"
    review = f"id = (select max(id) from order_reviews where order_id = {order_id})"
    insert_order = (
        f"insert into orders values ({order_id}, {seller_id}, {rng.randrange(9)}, "
        f"'{rng.choice(['code', 'design'])}', {rng.randrange(5, 900)}, "
        f"{rng.choice([time, time, 'null'])}, 'fixed') on conflict do nothing;"
    )
    insert_review = (
        "insert into order_reviews (order_id, stars, comment, created_at) "
        f"values ({order_id}, {rng.randint(1, 5)}, 'fine', {time});"
    )
    statements = [insert_order, insert_review] * 4
    order_changes = [f"closed_at = {time}", f"price = {rng.randrange(5, 900)}"]
    review_changes = [f"stars = {rng.randint(1, 5)}", "stars = null", "deleted_at = null"]
    if may_remove:
        order_changes += ["closed_at = null", f"seller_id = {seller_id}"]
        review_changes += [f"created_at = {time}", f"order_id = {other_id}", "deleted_at = now()"]
        review_changes += ["id = nextval('order_reviews_id_seq')"]
        statements += [f"delete from orders where id = {order_id};"]
        statements += [f"delete from order_reviews where {review};"]
    statements += [f"update orders set {change} where id = {order_id};" for change in order_changes]
    statements += [
        f"update order_reviews set {change} where {review};" for change in review_changes
    ]
    return rng.choice(statements)
