"""The settings that map a source's records and files to events. This module imports quickly."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, date, tzinfo
from functools import cached_property
from typing import Any, ClassVar, Literal, Self
from zoneinfo import ZoneInfo

from renown_models.errors import RenownError
from renown_streams.events.fields import (
    COMPLETED,
    DESCRIBED,
    EVENT_TYPE_NAMES,
    EVENT_TYPES,
    FIELDS,
    RATED,
    RATED_PRIVATELY,
    ValueType,
)

Envelope = Literal["plain", "cloudevents", "debezium"]
LogFormat = Literal["csv", "jsonl", "parquet"]
DecimalMark = Literal[".", ","]
DateOrder = Literal["day-first", "month-first", "year-first"]
Quoting = Literal["double", "none"]
Escape = Literal["backslash", "none"]

SUB_SCORE_PREFIX = "ratings."
# In an export, this column replaces the id of an erased worker. It is not an event field.
WORKER_HASH = "worker_hash"
# In an export, this column has the store's subject, unless that is the default.
EXPORT_SUBJECT = "renown_subject"
# In an export, this column says that text is exact: `NULL` is no null, and `7.0` is not `7`.
VERBATIM_MARKER = "renown_verbatim"
EXPORT_COLUMNS = (WORKER_HASH, EXPORT_SUBJECT, VERBATIM_MARKER)

# Units of numeric times. All but spreadsheet days count from 1970.
TIME_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds", "days", "spreadsheet")

# With "dotted", 1.0 and 1.10 are text, but null words and rounded numbers are still detected.
ID_TYPES = ("number", "text", "dotted", "uuid")
# The value types that `id_types` may name. As text, a skill may look like a part of a printed list.
ID_VALUE_TYPES = ("id", "name", "names")

# These are read under their own names even if another field is mapped to the same column.
IDENTITY_FIELDS = ("worker_id", "task_id", "completed_at")

_TYPE_CODES = {name: code for code, name in EVENT_TYPE_NAMES.items()}
_TRIGGER_FIELDS = {DESCRIBED: "completed_at", RATED_PRIVATELY: "private_rating"}
# These attributes do not affect how a record is decoded.
_CONTEXT_NAMES = ("topics", "sources", "source_name", "shared_keys")


@dataclass(frozen=True)
class Mapping:
    """The default is the plain schema. A path is a column name, or keys joined by dots.

    The attribute names are the keys of `renown.toml`, and `repr` is hashed into a stored key.
    """

    # A subclass for a log of something other than events overrides these two.
    field_option: ClassVar[str] = "--field"
    value_types: ClassVar[dict[str, ValueType]] = {
        **{name: spec.value_type for name, spec in FIELDS.items()},
        **dict.fromkeys(EXPORT_COLUMNS, "text"),
    }

    fields: dict[str, str] = field(default_factory=dict)  # field name to path, or to "" for none
    sub_scores: tuple[str, ...] = ()
    types: dict[str, str] = field(default_factory=dict)  # source event type to canonical type
    only: dict[str, tuple[str, ...]] = field(default_factory=dict)  # path to allowed values
    time_format: str | None = None
    time_zone: str = "UTC"
    skill_separator: str | None = None
    envelope: Envelope = "plain"
    schema_registry: str | None = None
    log_format: LogFormat | None = None
    columns: tuple[str, ...] = ()
    header_line: int | None = None
    delimiter: str | None = None
    quoting: Quoting | None = None
    escape: Escape | None = None
    decimal_mark: DecimalMark | None = None
    date_order: DateOrder | None = None
    id_types: dict[str, str] = field(default_factory=dict)  # field name to one of ID_TYPES
    encoding: str | None = None
    # Declare each new setting with `repr=False`: see `__repr__`.
    records_path: str | None = field(default=None, repr=False)
    # Field name to a table from source value to replacement, which is "" for null.
    value_maps: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)
    defaults: dict[str, str] = field(default_factory=dict, repr=False)  # field name to value
    type: str | None = field(default=None, repr=False)  # of every event that names no other
    topics: tuple[str, ...] = field(default=(), repr=False)
    # `sources.build_mapping` sets the rest. `shared_keys` names the settings from the top of the
    # file that another source has too, such as "value_maps.employer_id".
    sources: dict[str, Mapping] = field(default_factory=dict, repr=False)
    source_name: str = field(default="", repr=False)
    shared_keys: frozenset[str] = field(default=frozenset(), repr=False)

    def __repr__(self) -> str:
        """Omit unset settings that have `repr=False`, so that stored keys remain valid."""
        names = [s.name for s in fields(self) if s.repr or getattr(self, s.name)]
        settings = ", ".join(f"{n}={getattr(self, n)!r}" for n in names if n not in _CONTEXT_NAMES)
        return f"{type(self).__qualname__}({settings})"

    def __post_init__(self) -> None:
        _check_choices(self.fields, "field", self.value_types)
        _check_choices([*self.value_maps, *self.defaults], "field", self.value_types)
        _check_choices(self.types.values(), "event type", _TYPE_CODES)
        _check_choices([] if self.type is None else [self.type], "event type", _TYPE_CODES)
        if "" in self.topics:
            raise RenownError("topics cannot have an empty name")
        ids = [
            name for name, value_type in self.value_types.items() if value_type in ID_VALUE_TYPES
        ]
        _check_choices(self.id_types, "id", ids)
        _check_choices(self.id_types.values(), "id type", ID_TYPES)
        if self.fields.get(self.id_field) == "":
            raise RenownError(f"the field {self.id_field} needs a column or a path")
        if self.time_format and "%" not in self.time_format:
            formats = [*TIME_UNITS, "java", "a pattern like %d/%m/%Y"]
            _check_choices([self.time_format], "time format", formats)
        if "%Z" in (pattern := (self.time_format or "").replace("%%", "")) and "z" not in pattern:
            raise RenownError(
                "--time-format cannot have %Z, because a name such as CST stands for several "
                "zones: export offsets and use %z, or put the name itself in the pattern and give "
                "--time-zone"
            )
        if self.records_path == "":
            raise RenownError("records_path cannot be empty")
        if self.skill_separator == "":
            raise RenownError("the skill separator cannot be empty")
        if self.delimiter is not None and (not self.delimiter or {*'"\r\n'} & {*self.delimiter}):
            raise RenownError("the delimiter cannot be empty, or hold a quote or a line end")
        if self.header_line is not None and self.header_line < 1:
            raise RenownError("header_line must be 1 or more")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise RenownError(
                f"there is no encoding {self.encoding!r}: give a name such as cp1252"
            ) from None
        try:
            self.zone.utcoffset(None)
        except KeyError, ValueError, OSError:
            raise RenownError(
                f"there is no time zone {self.time_zone!r}: give a name such as Europe/Berlin"
            ) from None

    @classmethod
    def from_settings(cls, settings: dict[str, Any], other_names: Collection[str] = ()) -> Self:
        """Validate `settings` as a user writes them. `other_names` are allowed and ignored."""
        from pydantic import TypeAdapter, ValidationError

        names = [s.name for s in fields(cls) if s.name == "topics" or s.name not in _CONTEXT_NAMES]
        _check_choices(settings, "setting", [*other_names, *names])
        if isinstance(only := settings.get("only"), dict):
            lists = {p: v if isinstance(v, list | tuple) else [v] for p, v in only.items()}
            texts = {p: ["" if v is None else str(v) for v in vs] for p, vs in lists.items()}
            settings = settings | {"only": texts}
        if isinstance(value_maps := settings.get("value_maps"), dict):
            settings = settings | {
                "value_maps": {n: _format_table(t) for n, t in value_maps.items()}
            }
        if "defaults" in settings:
            settings = settings | {"defaults": _format_table(settings["defaults"])}
        try:
            return TypeAdapter(cls).validate_python(settings)
        except ValidationError as error:
            failure = error.errors()[0]
            raise RenownError(f"{'.'.join(map(str, failure['loc']))}: {failure['msg']}") from None

    @property
    def zone(self) -> tzinfo:
        """The zone of times that have no offset."""
        return UTC if self.time_zone == "UTC" else ZoneInfo(self.time_zone)

    @property
    def type_code(self) -> int:
        """The code of the type of an event that names none."""
        return _TYPE_CODES[self.type] if self.type else COMPLETED

    @property
    def is_rating_source(self) -> bool:
        """Whether `type` is a rating or its withdrawal, which need not name a worker."""
        return "rated_at" in EVENT_TYPES[self.type_code].required_fields

    @property
    def id_field(self) -> str:
        """The id that every record must have."""
        return EVENT_TYPES[self.type_code].required_fields[0]

    @property
    def trigger_field(self) -> str:
        """The field that is null in a row that is not yet an event, such as an open order."""
        return _TRIGGER_FIELDS.get(self.type_code, "")

    @property
    def task_source(self) -> Mapping:
        """The first of `sources` that names workers, or else this mapping."""
        return next((s for s in self.sources.values() if s.id_field == "worker_id"), self)

    @property
    def all_mappings(self) -> list[Mapping]:
        """This mapping and its `sources`."""
        return [self, *self.sources.values()]

    def get_topic_mapping(self, topic: str) -> Mapping:
        """Return the source that has `topic`, or else this mapping."""
        return next((source for source in self.sources.values() if topic in source.topics), self)

    @cached_property
    def field_names(self) -> list[str]:
        """The fields that are read. With `type`, only those of the types that can result."""
        if not self.type:
            return list(self.value_types)
        other_types = [*self.types.values(), *self.value_maps.get("type", {}).values()]
        codes = {self.type_code, *(_TYPE_CODES.get(name, self.type_code) for name in other_types)}
        names = {name for code in codes for name in EVENT_TYPES[code].fields}
        if not (other_types or self.fields.get("type")):
            names.remove("type")
        return [name for name in self.value_types if name in names or name in EXPORT_COLUMNS]

    @cached_property
    def paths(self) -> dict[str, str]:
        """The path of each field. A sub-score's field name is SUB_SCORE_PREFIX plus its path.

        An unmapped field is read under its own name, unless that key is mapped to another field.
        """
        mapped_keys = {path.partition(".")[0] for path in (*self.fields.values(), *self.sub_scores)}
        if self.sub_scores:  # the source's total must not override the sub-scores
            mapped_keys |= {"rating", "ratings"}
        default_paths = {
            name: name
            for name in self.field_names
            if name in IDENTITY_FIELDS or name not in mapped_keys
        }
        paths = (
            default_paths
            | self.fields
            | {SUB_SCORE_PREFIX + path: path for path in self.sub_scores}
        )
        return {name: path for name, path in paths.items() if path}

    def get_value_type(self, name: str) -> ValueType:
        """Return the value type of `name`, a key of `paths`."""
        return "number" if name.startswith(SUB_SCORE_PREFIX) else self.value_types[name]

    def with_text_ids(self) -> Self:
        """Return a copy that reads each id and name without an `id_types` entry as exact text."""
        names = (name for name, kind in self.value_types.items() if kind in ID_VALUE_TYPES)
        return replace(self, id_types=dict.fromkeys(names, "text") | self.id_types)

    def get_required_fields(self, present_fields: Collection[str]) -> list[str]:
        """Return the fields that a log must have, given its `present_fields`."""
        if set(present_fields) == {"type", "employer_id"}:
            return []  # a log of employers' erasures
        if "type" in present_fields:
            return ["task_id" if "rated_at" in present_fields and not self.type else self.id_field]
        required = list(EVENT_TYPES[self.type_code].required_fields)
        if self.type_code == COMPLETED:
            required.remove("task_id")  # it can be synthesized
        has_rating = any("rating" in name for name in present_fields)
        return required + ["rating"] * (self.type_code in (COMPLETED, RATED) and not has_rating)

    def rejects_null_words(self, name: str) -> bool:
        """Return whether a text such as NULL is an error in the id `name`, instead of a null."""
        return name in IDENTITY_FIELDS and not (name == "worker_id" and self.is_rating_source)

    def is_explicit(self, name: str) -> bool:
        """Return whether the user mapped `name`, a key of `paths`."""
        return name in self.fields or name.startswith(SUB_SCORE_PREFIX)

    def is_expected(self, name: str) -> bool:
        """Return whether the user mapped `name`, and not for another source that may have it."""
        return self.is_explicit(name) and get_setting_key(name) not in self.shared_keys

    def get_option(self, name: str) -> str:
        """Return the command-line option that maps the field `name`."""
        if name.startswith(SUB_SCORE_PREFIX):
            return "--sub-score"
        return f"{self.field_option} {self.source_name}{'.' * bool(self.source_name)}{name}"

    @property
    def all_paths(self) -> list[str]:
        """The paths that the fields and the filter read."""
        return [*self.paths.values(), *self.only]


def get_setting_key(name: str) -> str:
    """Return the key of the setting that maps `name`, as in `Mapping.shared_keys`."""
    return "sub_scores" if name.startswith(SUB_SCORE_PREFIX) else f"fields.{name}"


def _format_table(table: Any) -> Any:
    """Convert the scalar keys and values of `table` to text. Other types fail validation later."""
    if not isinstance(table, dict):
        return table
    return {_format_scalar(key): _format_scalar(value) for key, value in table.items()}


def _format_scalar(value: Any) -> Any:
    if isinstance(value, int | float | date):
        return str(value)
    return "" if value is None else value


def _check_choices(names: Iterable[str], description: str, choices: Collection[str]) -> None:
    for name in names:
        if name not in choices:
            raise RenownError(
                f"there is no {description} {name!r}: choose from {', '.join(choices)}"
            )


PLAIN = Mapping()
# For Renown's own events and for queries, whose ids are already in their stored form.
CANONICAL = PLAIN.with_text_ids()
