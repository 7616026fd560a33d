"""Running all of `renown doctor`'s checks."""

import asyncio

from pydantic import BaseModel

from renown_streams.doctor.findings import Finding, build_skipped_finding
from renown_streams.doctor.identity_checks import check_identity, check_subject
from renown_streams.doctor.kafka_checks import TopicNames, check_kafka
from renown_streams.doctor.store_checks import check_store
from renown_streams.ingest.mapping import Mapping
from renown_streams.store.metadata import StoreSeed
from renown_streams.updater.options import UpdaterOptions

_SERVICES = ("store", "broker", "group")


class Report(BaseModel):
    healthy: bool
    findings: list[Finding]


def build_report(
    store: str,
    seed: StoreSeed,
    kafka: str | None,
    topics: TopicNames,
    mapping: Mapping,
    *,
    has_group: bool,
) -> Report:
    """Check `store` against `seed`, and, if `kafka` is set, its `topics` under `mapping`.

    `has_group` is whether the user gave the group in `topics`.
    """
    findings, scales = check_store(store, seed)
    subject_faults, subject = check_subject(store, seed, mapping)
    findings += subject_faults
    if kafka:
        findings += asyncio.run(check_kafka(kafka, topics, scales, mapping, subject))
        is_reachable = not any(f.verdict == "fault" and f.check in _SERVICES for f in findings)
        if is_reachable and topics.are_distinct and not subject_faults:
            options = UpdaterOptions(
                kafka,
                store,
                seed,
                tuple(topics.inputs),
                topics.changes,
                topics.dead_letters,
                topics.profiles,
                topics.group,
                mapping,
            )
            findings += asyncio.run(check_identity(options, has_group=has_group))
    else:
        findings.append(
            build_skipped_finding(
                "broker", "give --kafka to check it, the topics and their records"
            )
        )
    is_healthy = all(finding.verdict != "fault" for finding in findings)
    return Report(healthy=is_healthy, findings=findings)
