import csv
import json
from collections import Counter

from renown_streams.events.headers import FIRST_POSITION, REDRIVEN
from scripts.harness.servers import wait_until
from tests.streams.examples import START, build_task, generate_tasks, write_log
from tests.streams.ingest.helpers import decode_events, run_command

SCALE_OPTION = ("--scale", "1:5")


def test_publish_makes_the_topic_maps_keys_and_keeps_to_its_rate(market, tmp_path):
    log = tmp_path / "a.csv"
    topic = f"{market.topic}.new"
    rows = "".join(f"w{n % 3},t{n},{START},{n}\n" for n in range(30))
    log.write_text(f"who,task_id,completed_at,rating\n{rows}w,t,never,4\n")
    options = ("--kafka", market.kafka, "--topic", topic, "--field", "worker_id=who")
    result = run_command("publish", log, *options, "--rate", 30)
    assert result[:2] == (1, "30 published, 1 refused\n") and "line 32" in result.err
    records = sorted(market.read_records(topic), key=lambda r: json.loads(r.value())["rating"])
    assert [record.key() for record in records] == [b"w0", b"w1", b"w2"] * 10
    assert [json.loads(records[4].value())] == decode_events([build_task("w1", "t4")])[0]
    assert records[-1].timestamp()[1] - records[0].timestamp()[1] >= 600


def test_replay_reads_a_topics_committed_history(market, tmp_path):
    events = generate_tasks(100)
    producer = market.get_producer(transactional_id=market.group)
    producer.init_transactions()
    for batch, end in (
        (events, producer.commit_transaction),
        ([build_task()], producer.abort_transaction),
    ):
        producer.begin_transaction()
        market.send(batch, producer=producer)
        end()
    market.send([b"{", None], partition=1)
    wait_until(
        lambda: any(r.value() == b"{" for r in market.read_records(market.topic)), "the abort"
    )
    source = ("--kafka", market.kafka, "--from-topic", market.topic)
    result = run_command("replay", *source, "--store", market.store, *SCALE_OPTION)
    assert result[:2] == (1, "100 applied, 0 duplicate, 0 unrated, 1 refused, 1 ignored\n")
    assert f"{market.topic} partition 1 offset" in result.err
    run_command(
        "replay",
        write_log(tmp_path / "a.jsonl", events),
        "--store",
        tmp_path / "a.db",
        *SCALE_OPTION,
    )
    assert run_command("scores", "--store", market.store) == run_command(
        "scores", "--store", tmp_path / "a.db"
    )
    assert "no topic" in run_command("replay", *source[:3], "absent", "--store", market.store).err


def test_dead_letters_are_listed_once_and_redriven_once(market):
    def run_dead_letters(command):
        topic = ("--dead-letter-topic", market.dead_letter_topic)
        result = run_command("dead-letters", command, "--kafka", market.kafka, *topic)
        assert result.code == 0, result.err
        return result.out

    def list_causes():
        return [
            (row["cause"], row["records"])
            for row in csv.DictReader(run_dead_letters("list").splitlines())
        ]

    def repeat_a_letter():
        market.send(
            [json.loads(first.value())], topic=market.dead_letter_topic, headers=first.headers()
        )

    misdated = [build_task(task_id=n, completed_at=f"0{n}.01.2024") for n in (1, 2)]
    market.send([*misdated, b"{"], headers={"trace": "abc"})
    market.send([b" " * 3_000_000], producer=market.get_producer(compression_type="gzip"))
    updater = market.launch_updater(*SCALE_OPTION)
    market.drain()
    updater.kill()
    first = next(r for r in list(market.read_records(market.dead_letter_topic)) if r.key())
    repeat_a_letter()
    assert [(cause[:12], count) for cause, count in list_causes()] == [
        ("completed_at", "2"),
        ("is larger th", "1"),
        ("is not valid", "1"),
    ]
    assert run_dead_letters("redrive") == "3 redriven, 1 too large ever to be accepted\n"
    repeat_a_letter()
    assert list_causes() == [] and run_dead_letters("redrive") == "0 redriven\n"
    records = list(market.read_records(market.topic))
    assert sum(REDRIVEN in (r.headers() or ()) for r in records) == 3
    added = (REDRIVEN[0], FIRST_POSITION)
    stored = Counter(
        (r.key(), r.value(), *(h for h in r.headers() or () if h[0] not in added)) for r in records
    )
    assert sorted(stored.values()) == [1, 2, 2, 2]
    market.launch_updater(*SCALE_OPTION, "--time-format", "%d.%m.%Y")
    market.drain()
    assert run_command("scores", "--store", market.store).out.endswith(",2\n")
    assert list_causes() == [("is not valid JSON", "1")]


def test_a_live_event_inside_the_period_of_synthetic_ids_is_dead_lettered(market, tmp_path):
    log = tmp_path / "a.csv"
    log.write_text(f"worker_id,completed_at,rating\nw,{START - 5},4\nw,{START + 5},4\n")
    run_command("replay", log, "--store", market.store, *SCALE_OPTION)
    market.send([build_task(), build_task(task_id="later", day=1)])
    market.launch_updater()
    market.drain()
    [letter] = market.read_records(market.dead_letter_topic)
    assert b"without task ids" in dict(letter.headers())["renown.error.reason"]
    assert run_command("scores", "--store", market.store).out.endswith(",3\n")
