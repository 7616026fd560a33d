"""Tracking the mapping's settings that no record has matched, so that they can be reported."""

from collections.abc import Collection, Iterable
from difflib import SequenceMatcher
from itertools import islice
from typing import Any, NamedTuple

from renown_streams.ingest.field_paths import (
    WILDCARD,
    Object,
    any_has_path,
    get_values,
    iter_paths,
    simplify_name,
)
from renown_streams.ingest.filters import to_match_text
from renown_streams.ingest.mapping import PLAIN, Mapping, get_setting_key

# The source's paths are collected from the first records, and then from one in each interval.
_INITIAL_SAMPLE_SIZE = 200
_SAMPLE_INTERVAL = 1024
_MAX_PATHS = 2000
_MAX_VALUES_SHOWN = 5
_MIN_SIMILARITY = 0.8


# The settings that only some formats use.
_CSV_SETTINGS = ("columns", "header_line", "delimiter", "quoting", "escape")
_FORMAT_SETTINGS: dict[str, tuple[str, ...]] = {
    "csv": (*_CSV_SETTINGS, "encoding", "decimal_mark"),
    "jsonl": ("envelope", "schema_registry", "records_path", "encoding"),
    "parquet": ("decimal_mark",),
    "frame": ("decimal_mark",),
    "topic": ("envelope", "schema_registry"),
}


class UnmatchedSetting(NamedTuple):
    """An `option` whose `path` or field no record has matched, and a similar path if any."""

    option: str
    path: str
    suggestion: str | None = None
    source: str = ""

    @property
    def label(self) -> str:
        """The setting as the user writes it, and its source."""
        return self._setting + _format_source(self.source)

    @property
    def _setting(self) -> str:
        if self.option == "value_maps":
            return f"[value_maps.{self.path}]"
        return f"{self.option}{'=' if self.option.startswith('--field') else ' '}{self.path}"

    def __str__(self) -> str:
        subject = f"no record{_format_source(self.source)}"
        if self.option == "value_maps":
            return f"{subject} has a value that {self._setting} lists"
        if self.option == "--default":
            return f"{subject} lacks {self.path!r}, so {self._setting} has no effect"
        hint = f": did you mean {self.suggestion!r}?" if self.suggestion else ""
        return f"{subject} has {self.path!r}, which {self.option} names{hint}"


class MappingWarning(NamedTuple):
    """A probable mistake in the settings, and how to correct it."""

    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem}: {self.remedy}"


class MappingDiagnostics:
    """Observes the records that are read with `mapping`. One thread may observe while another asks.

    `tested_count` records were tested by the filter, and `passed_count` of them passed. A record
    is observed as an object, or as JSON bytes unless `needs_all_keys`. `peers` observe the other
    sources: a shared setting is reported only once none of them has used it either.
    """

    def __init__(self, mapping: Mapping, peers: Collection[MappingDiagnostics] = ()) -> None:
        self._mapping = mapping
        self._peers = peers
        self._filter_label = "--only" + _format_source(mapping.source_name)
        self.tested_count = self.passed_count = self._event_count = 0
        self.envelope_warnings: set[MappingWarning] = set()
        self._options = {
            path: mapping.get_option(name)
            for name, path in mapping.paths.items()
            if mapping.is_expected(name)
        }
        if mapping.types and mapping.envelope != "cloudevents":
            self._options.setdefault(mapping.paths.get("type", "type"), "--event-type")
        self._unseen_field_paths = set(self._options)
        self._unseen_filter_paths = set(mapping.only)
        self._source_paths: set[str] = set()
        self._filter_values: dict[str, set[str]] = {path: set() for path in mapping.only}
        self._unused_value_maps = set(mapping.value_maps)
        self._unused_defaults = set(mapping.defaults)
        self._fields: set[str] = set()
        self._formats: set[str] = set()

    @property
    def needs_all_keys(self) -> bool:
        """Whether a setting has yet to match, so that unused keys could explain why."""
        awaits_match = self._mapping.only and not self.passed_count
        return bool(self._unseen_field_paths or self._unseen_filter_paths or awaits_match)

    @property
    def filter_excludes_all(self) -> bool:
        """Whether the filter has tested records, and passed none."""
        return bool(self._mapping.only and self.tested_count and not self.passed_count)

    def has_seen_field(self, name: str) -> bool:
        """Return whether a record has had the field `name`, even as null."""
        return name in self._fields

    def observe_events(self, bodies: list[Any]) -> None:
        """Observe the `bodies` that passed the filter."""
        self._unseen_field_paths = _drop_seen_paths(self._unseen_field_paths, bodies)
        self._sample_paths(bodies, self._event_count)
        if self._unseen_field_paths:
            self._add_paths(filter(str.isprintable, set[str]().union(*bodies)))
        self._event_count += len(bodies)

    def observe_filter(self, bodies: list[Any], passed_count: int) -> None:
        """Observe the `bodies` that the filter tested, of which `passed_count` passed."""
        if self._unseen_filter_paths:
            self._unseen_filter_paths = _drop_seen_paths(self._unseen_filter_paths, bodies)
            self._sample_paths(bodies, self.tested_count)
        self.tested_count += len(bodies)
        self.passed_count += passed_count
        for path in () if self.passed_count else self._filter_values:
            texts = dict.fromkeys(map(to_match_text, get_values(bodies, path)))
            self.observe_filter_values(path, texts)

    def observe_filter_values(self, path: str, values: Iterable[Any]) -> None:
        """Keep a few of the `values` at the filter's `path` as examples."""
        examples = self._filter_values[path]
        values = islice(values, _MAX_VALUES_SHOWN - len(examples))
        examples.update(to_match_text(value)[:40] for value in values)

    def observe_column(self, path: str, bodies: list[Object] | None = None) -> None:
        """Observe a table's column for `path`. `bodies` are cells that it may not match."""
        if bodies is None or any_has_path(bodies, path):
            self._unseen_field_paths = self._unseen_field_paths - {path}
            self._unseen_filter_paths = self._unseen_filter_paths - {path}
        for body in (bodies or [])[:_INITIAL_SAMPLE_SIZE]:
            self._add_paths(iter_paths(body))
        self._event_count += len(bodies or ())

    def observe_fields(self, names: Collection[str]) -> None:
        """Observe that some record has each of the fields `names`."""
        self._fields.update(names)
        if self.tested_count > self.passed_count > 0 and self._may_filter_revisions():
            self.envelope_warnings.add(self._describe_filtered_revisions())

    def observe_value_map(self, field: str) -> None:
        """Observe that the value map of `field` has matched."""
        self._unused_value_maps.discard(field)

    def observe_default(self, field: str) -> None:
        """Observe that a record has lacked `field`."""
        self._unused_defaults.discard(field)

    def observe_format(self, log_format: str) -> None:
        """Observe an input of `log_format`, which may also be "frame" or "topic"."""
        self._formats.add(log_format)

    def describe_filter_problem(self, with_values: bool = False) -> str:
        """Explain why the filter excludes all. `with_values` adds examples from the records."""
        only = self._mapping.only
        options = " ".join(f"--only {path}={value}" for path in only for value in only[path])
        details = [str(path) for path in self.find_unmatched_paths() if path.option == "--only"]
        if with_values and not details:
            details = [
                f"{path} has values such as {', '.join(map(repr, sorted(values)))}"
                for path, values in self._filter_values.items()
            ]
        if self._may_filter_revisions():
            details.append(str(self._describe_filtered_revisions()))
        records = f"{self.tested_count:,} records{_format_source(self._mapping.source_name)}"
        return "; ".join([f"{options} leaves none of {records}", *details])

    def find_unmatched_paths(self) -> list[UnmatchedSetting]:
        """Return the configured paths that no record has, with suggestions."""
        unmatched = self._list_unseen_paths()
        candidates = self._list_unused_paths() if unmatched else []
        paths = [u._replace(suggestion=find_similar_path(u.path, candidates)) for u in unmatched]
        return paths + self._list_unused_field_settings()

    def get_unmatched_labels(self) -> set[str]:
        """Return each unmatched path's label, and `--only` if that excludes all. This is cheap."""
        unmatched = self._list_unseen_paths() + self._list_unused_field_settings()
        labels = {setting.label for setting in unmatched}
        return labels | {self._filter_label} if self.filter_excludes_all else labels

    def find_warnings(self) -> list[MappingWarning]:
        """Return the envelope's warnings, and unread keys that resemble a field's name."""
        keys = {simplify_name(path): path for path in self._list_unused_paths() if "." not in path}
        warnings = []
        for name, path in self._mapping.paths.items():
            key = keys.get(simplify_name(name))
            if key and not self._mapping.is_explicit(name) and path not in self._source_paths:
                option = self._mapping.get_option(name)
                remedy = f"give {option}={key}, or {option}= to ignore it"
                warnings.append(MappingWarning(f"{key!r} is not read", remedy))
        return warnings + self._find_ignored_settings() + sorted(self.envelope_warnings.copy())

    def _find_ignored_settings(self) -> list[MappingWarning]:
        """Return a warning for each setting that none of the observed formats uses."""
        problem = f"does not apply to {' or '.join(sorted(self._formats))} input"
        warnings = [
            MappingWarning(f"--{name.replace('_', '-')} {problem}", "it is ignored")
            for name in self._list_ignored_settings()
            if self._is_unused_by_peers(name)
        ]
        if self._mapping.date_order and self._mapping.time_format:
            warnings.append(MappingWarning("--time-format overrides --date-order", "remove one"))
        return warnings

    def _may_filter_revisions(self) -> bool:
        """Debezium voids a row that leaves the filter, and mapped types can void one too."""
        is_change_stream = self._mapping.envelope == "debezium" or "log_position" in self._fields
        maps_types = self._mapping.types or "type" in self._mapping.value_maps
        has_revisions = "revision" in self._fields or bool(self._mapping.fields.get("revision"))
        return has_revisions and not (is_change_stream or maps_types)

    def _describe_filtered_revisions(self) -> MappingWarning:
        path, values = next(iter(self._mapping.only.items()))
        return MappingWarning(
            "--only filtered out records of a source with revisions, and if one is a later version "
            "of a stored task, the earlier version still counts",
            f"to withdraw such tasks, replace the filter with --field type={path} --event-type "
            f"{''.join(values[:1])}=task.completed --event-type OTHER_VALUE=task.voided",
        )

    def _list_ignored_settings(self) -> list[str]:
        """The settings of a mapping with `topics` serve both those and its logs."""
        if not self._formats or (self._mapping.topics and "topic" in self._formats):
            return []
        formats = self._formats | ({"topic"} if self._mapping.topics else set())
        used = {name for log_format in formats for name in _FORMAT_SETTINGS[log_format]}
        if "log_position" in self._fields:  # a table of flattened changes
            used.add("envelope")
        ignored = {name for names in _FORMAT_SETTINGS.values() for name in names} - used
        return [n for n in sorted(ignored) if getattr(self._mapping, n) != getattr(PLAIN, n)]

    def _list_unused_field_settings(self) -> list[UnmatchedSetting]:
        shared_keys, source = self._mapping.shared_keys, self._mapping.source_name
        return [
            UnmatchedSetting(option, path, source="" if key in shared_keys else source)
            for option, path, key in self._list_unused_keys()
            if self._is_unused_by_peers(key)
        ]

    def _list_unused_keys(self) -> list[tuple[str, str, str]]:
        """Return the option, the path and the key of each unused setting of a field."""
        mapping = self._mapping
        settings = [("value_maps", n, f"value_maps.{n}") for n in self._unused_value_maps.copy()]
        settings += [("--default", n, f"defaults.{n}") for n in self._unused_defaults.copy()]
        # A log of applications inherits these from the log of tasks.
        if type(mapping) is Mapping:
            unseen = mapping.id_types.keys() - self._fields
            settings += [("--id-type", name, f"id_types.{name}") for name in unseen]
            if mapping.skill_separator and "skills" not in self._fields:
                settings.append(("--skill-separator", "skills", "skill_separator"))
        settings += [
            (PLAIN.get_option(name), path, get_setting_key(name))
            for name, path in (mapping.paths.items() if mapping.shared_keys else ())
            if get_setting_key(name) in mapping.shared_keys and name not in self._fields
        ]
        return sorted(settings) if self._fields else []

    def _is_unused_by_peers(self, key: str) -> bool:
        """The top of the file leaves it to the sources to report what they inherit."""
        if key not in self._mapping.shared_keys:
            return True
        return bool(self._mapping.source_name) and all(
            key in [*peer._list_ignored_settings(), *(k for *_, k in peer._list_unused_keys())]
            for peer in self._peers
            if peer._mapping.source_name and key in peer._mapping.shared_keys
        )

    def _list_unseen_paths(self) -> list[UnmatchedSetting]:
        unseen = [("--only", path) for path in self._unseen_filter_paths if self.tested_count]
        unseen += [(self._options[p], p) for p in self._unseen_field_paths if self._event_count]
        source = self._mapping.source_name
        return [UnmatchedSetting(option, path, source=source) for option, path in sorted(unseen)]

    def _sample_paths(self, bodies: list[Any], previous_count: int) -> None:
        initial = bodies[: max(_INITIAL_SAMPLE_SIZE - previous_count, 0)]
        for body in initial + bodies[-previous_count % _SAMPLE_INTERVAL :: _SAMPLE_INTERVAL]:
            self._add_paths(iter_paths(body.decode().lstrip() if type(body) is bytes else body))

    def _add_paths(self, paths: Iterable[str]) -> None:
        if len(self._source_paths) < _MAX_PATHS:
            self._source_paths.update(islice(paths, _MAX_PATHS))

    def _list_unused_paths(self) -> list[str]:
        """Return the source's paths that are neither a mapped path nor a prefix of one."""
        used_paths = [f"{path}." for path in self._mapping.all_paths]
        paths = sorted(self._source_paths.copy())
        return [p for p in paths if not any(used.startswith(f"{p}.") for used in used_paths)]


def create_source_diagnostics(mapping: Mapping) -> dict[str, MappingDiagnostics]:
    """Return diagnostics for each source of `mapping` by name, and under "" for itself."""
    by_name: dict[str, MappingDiagnostics] = {}
    for source in mapping.all_mappings:
        by_name[source.source_name] = MappingDiagnostics(source, by_name.values())
    return by_name


def find_similar_path(path: str, candidates: Collection[str]) -> str | None:
    """Return the one of `candidates` that differs from `path` only by a typo or by its depth."""
    scored = ((_compute_similarity(path, candidate), candidate) for candidate in candidates)
    similarity, best = max(scored, default=(0, ""))
    return best if similarity >= _MIN_SIMILARITY else None


def _format_source(name: str) -> str:
    return f" of the source {name}" if name else ""


def _drop_seen_paths(paths: set[str], bodies: list[Any]) -> set[str]:
    return {path for path in paths if not any_has_path(bodies, path)}


def _compute_similarity(path: str, candidate: str) -> float:
    keys, candidate_keys = (
        [
            simplify_name(key)[:100]
            for key in p.split(".")
            if key != WILDCARD and not key.isdecimal()
        ]
        for p in (path, candidate)
    )
    if "".join(keys) == "".join(candidate_keys):
        return 1
    if len(keys) == len(candidate_keys):
        pairs = zip(keys, candidate_keys, strict=True)
        return min(SequenceMatcher(None, a, b).ratio() for a, b in pairs)
    shorter, longer = sorted((keys, candidate_keys), key=len)
    # Most objects have an id, a name or a type, so such a key alone is no evidence.
    is_distinctive = shorter not in ([], ["id"], ["name"], ["type"])
    return _MIN_SIMILARITY if is_distinctive and longer[-len(shorter) :] == shorter else 0
