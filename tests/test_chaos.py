"""A short run of the chaos script, with the faults that no other test injects."""

from scripts.chaos.run import Plan, create_kafka_cluster, fit_model, run_plan

FAULTS = [
    *("backfill", "fail_over_redis", "change_model", "kill_leader", "restore_twice"),
    *("reshard", "recreate_topic", "freeze_updater", "expire_records", "change_group"),
]


def test_after_each_fault_the_store_and_a_consumer_agree_with_a_clean_replay(kafka, tmp_path):
    # The test starts its own brokers. The `kafka` fixture only skips it if Kafka is unavailable.
    with create_kafka_cluster(tmp_path / "kafka") as brokers:
        summary = run_plan(Plan(6000, FAULTS, 1, "cluster"), brokers, fit_model(tmp_path), tmp_path)
    assert ", 0 stops" not in summary
