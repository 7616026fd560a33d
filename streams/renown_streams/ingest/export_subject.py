"""Keeping an export's events and erasures out of the stores of other subjects."""

from renown_models.errors import RenownError
from renown_streams.ingest.erasure_tokens import Erasures
from renown_streams.ingest.log_reader import EventChunk
from renown_streams.ingest.mapping import Mapping


def filter_export_chunk(chunk: EventChunk, subject: str, mapping: Mapping) -> EventChunk:
    """Return what a store of `subject` may take from `chunk`, which was read with `mapping`.

    An export's `worker_id` is a party of its own subject. Another subject can use the export only
    by mapping `worker_id` to another column, and then its erasures do not apply.
    """
    export_subject = chunk.erasures.subject
    is_remapped = mapping.task_source.paths.get("worker_id") != "worker_id"
    if not export_subject or (export_subject == subject and not is_remapped):
        return chunk
    if export_subject == subject:
        raise RenownError(
            f"{chunk.file_name} is an export of the subject {subject!r}, whose ids need no "
            "mapping: give --config /dev/null, and no --field"
        )
    if not is_remapped:
        raise RenownError(
            f"{chunk.file_name} is an export of the subject {export_subject!r}, not {subject!r}: "
            f"give --subject {export_subject}, and a store of that subject"
        )
    ignored_count = chunk.ignored_count + chunk.erasures.total_count
    return chunk._replace(erasures=Erasures(), ignored_count=ignored_count)
