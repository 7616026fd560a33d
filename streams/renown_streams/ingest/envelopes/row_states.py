"""What a database row stands for under a mapping's event type, and the event that deletes it."""

from renown_streams.events.fields import DELETION_TYPES, EVENT_TYPES
from renown_streams.events.rejections import Rejection, RejectionCode, RejectionError
from renown_streams.ingest.envelopes.change_order import precede_write
from renown_streams.ingest.field_paths import MISSING, OVERRIDE_PREFIX, Object, get_value
from renown_streams.ingest.filters import to_match_text
from renown_streams.ingest.mapping import Mapping

TYPE_KEY, REVISION_KEY, POSITION_KEY = (
    OVERRIDE_PREFIX + name for name in ("type", "revision", "log_position")
)


class RowStates:
    """Inspects the rows of a table that `mapping` reads."""

    def __init__(self, mapping: Mapping) -> None:
        self._mapping = mapping
        code = DELETION_TYPES.get(mapping.type_code)
        self._deletion_type = "" if code is None else EVENT_TYPES[code].name
        key_fields = ["worker_id", "task_id"] + ["rated_at"] * mapping.is_rating_source
        self._key_paths = [mapping.paths[name] for name in key_fields if name in mapping.paths]
        self._id_path = mapping.paths[mapping.id_field]
        self._required_paths = self._key_paths
        if mapping.is_rating_source:
            self._required_paths = [mapping.paths.get(n, "") for n in ("task_id", "rated_at")]
        self.can_be_pending = mapping.trigger_field in mapping.paths
        self._trigger_path = mapping.paths.get(mapping.trigger_field, "")
        replacements = {"": ""} | mapping.value_maps.get(mapping.trigger_field, {})
        self._null_texts = {to_match_text(k).casefold() for k, v in replacements.items() if not v}

    def is_pending(self, row: Object) -> bool:
        """Return whether the mapping's `trigger_field` is null in `row`, so it is not an event."""
        if not self.can_be_pending:
            return False
        value = get_value(row, self._trigger_path, MISSING)
        if value is MISSING:
            value = self._mapping.defaults.get(self._mapping.trigger_field)
        return to_match_text(value).casefold() in self._null_texts

    def get_key(self, row: Object) -> list[str]:
        """Return the values that identify the task or the rating of `row`."""
        return [str(get_value(row, path)) for path in self._key_paths]

    def can_delete(self, row: Object) -> bool:
        """Return whether `row` has all that its deletion needs."""
        has_key = all(to_match_text(get_value(row, path)) for path in self._required_paths)
        return has_key and bool(self._deletion_type)

    def find_missing_field(self, row: Object) -> str | None:
        """Return an identifying field that the database left out of the old `row`, if any."""
        id_value = get_value(row, self._id_path)
        if id_value in (None, ""):
            return self._mapping.id_field
        if self._mapping.is_rating_source:
            return "rated_at" if self._is_time_filler(row, "rated_at") else None
        is_filler = id_value in (0, "0") and self._is_time_filler(row, "completed_at")
        return "worker_id" if is_filler else None

    def build_deletion(self, deleted_row: Object, latest_row: Object, order: Object) -> Object:
        """Return the event that deletes `deleted_row`, at `order` or the revision of `latest_row`.

        Only the key is copied, because other columns may be placeholders or invalid.
        """
        if not self._deletion_type:
            message = f"a deleted or excluded row cannot undo {self._mapping.type}"
            raise RejectionError(Rejection("op", RejectionCode.UNSUPPORTED, message))
        event = {path: get_value(deleted_row, path) for path in self._key_paths}
        if path := self._mapping.paths.get("revision"):
            event[path] = get_value(latest_row, path)
        event |= order | {TYPE_KEY: self._deletion_type}
        if self._mapping.is_rating_source:
            if (local_time_key := OVERRIDE_PREFIX + "rated_at") in deleted_row:
                event[local_time_key] = deleted_row[local_time_key]
            # If only its worker_id changed, the same change also writes this rating.
            if POSITION_KEY in order:
                event[POSITION_KEY] = precede_write(order[POSITION_KEY])
        return event

    def _is_time_filler(self, row: Object, field: str) -> bool:
        """PostgreSQL's connector fills a NOT NULL column that it did not receive with 0 or ""."""
        time = get_value(row, self._mapping.paths.get(field, ""))
        return not time or str(time).startswith("1970-01-01")
