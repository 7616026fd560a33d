"""Building a mapping and its sources from settings, and assigning logs to sources.

A source's setting comes from the command line, or else its own table, or else the top of the file.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from renown_models.errors import RenownError
from renown_streams.events.topic_names import INPUT_TOPIC
from renown_streams.ingest.mapping import Mapping

type Settings = dict[str, Any]

# The tables whose keys are fields, and the other settings that concern one field.
_FIELD_TABLES = ("fields", "value_maps", "defaults", "id_types")
_FIELD_SETTINGS = {"sub_scores": "ratings", "skill_separator": "skills"}
_SOURCE_NAME = re.compile(r"[\w-]+")


class SourceLog(NamedTuple):
    """A log's `path`, and the name of its `source`, which is empty if it was not given."""

    path: Path
    source: str = ""


def build_mapping(
    settings: Settings, options: Settings | None = None, other_names: Collection[str] = ()
) -> Mapping:
    """Validate `settings`, as a user writes them, under the command-line `options`.

    A table in `options` may have the key SOURCE.FIELD. `other_names` are allowed and ignored.
    """
    tables = settings.get("sources", {})
    if not (isinstance(tables, dict) and all(isinstance(t, dict) for t in tables.values())):
        raise RenownError("sources: each must be a table, such as [sources.orders]")
    common = {name: value for name, value in settings.items() if name != "sources"}
    options, options_by_source = _split_options(options or {}, tables)
    mapping = Mapping.from_settings(_merge(common, options), [*other_names, "sources"])
    inherited = {n: v for n, v in common.items() if n != "topics" and n not in other_names}
    sources = {}
    inherited_keys = {}
    for name, table in tables.items():
        if not _SOURCE_NAME.fullmatch(name):
            raise RenownError(f"the source name {name!r} may have only letters, digits, _ and -")
        own = _merge(table, options_by_source[name])
        try:
            source = Mapping.from_settings(
                reduce(_merge, (inherited, table, options, options_by_source[name]))
            )
            _require_fields(_list_keys(own), [source])
        except RenownError as error:
            raise RenownError(f"[sources.{name}]: {error}") from None
        sources[name] = _drop_other_fields(source)
        keys = (_list_keys(inherited) - _list_keys(own)) | _list_keys(options)
        inherited_keys[name] = {key for key in keys if _has_field(source, key)}
    readers = [*sources.values(), *([mapping] if mapping.topics or not sources else [])]
    _require_fields(_list_keys(_merge(common, options)), readers)
    _require_distinct_topics(mapping, sources)
    counts = Counter(key for keys in inherited_keys.values() for key in keys)
    for name, keys in inherited_keys.items():
        shared_keys = frozenset(key for key in keys if counts[key] > 1)
        sources[name] = replace(sources[name], source_name=name, shared_keys=shared_keys)
    return replace(mapping, sources=sources, shared_keys=frozenset(counts))


def select_source(mapping: Mapping, name: str, description: str) -> Mapping:
    """Return the source `name` of `mapping`, for the input that has this `description`.

    Without a name, that is its only source, or else `mapping` itself.
    """
    if name:
        _require_source(name, mapping.sources)
        return mapping.sources[name]
    if len(mapping.sources) > 1:
        raise RenownError(
            f"{description} could belong to any of the sources {', '.join(mapping.sources)}: name "
            "one, as in --source NAME=LOG. For an export or plain events, give --config /dev/null"
        )
    return next(iter(mapping.sources.values()), mapping)


def list_input_topics(mapping: Mapping, option_topics: Sequence[str] | None) -> list[str]:
    """Return the topics of the sources of `mapping`, and `option_topics` or else its own."""
    for name, source in mapping.sources.items():
        if not source.topics:
            raise RenownError(f'[sources.{name}] has no topics: add topics = ["NAME"]')
    source_topics = [topic for source in mapping.sources.values() for topic in source.topics]
    return sorted({*source_topics, *(option_topics or mapping.topics)} or {INPUT_TOPIC})


def get_default_topic(mapping: Mapping) -> str:
    """Return the input topic to which a command with `mapping` sends events without `--topic`."""
    candidates = (mapping, mapping.task_source, *mapping.sources.values())
    return next((source.topics[0] for source in candidates if source.topics), INPUT_TOPIC)


def _split_options(
    options: Settings, names: Collection[str]
) -> tuple[Settings, dict[str, Settings]]:
    """Return the `options` for all sources, and those for each of `names` alone."""
    common = {name: value for name, value in options.items() if name not in _FIELD_TABLES}
    by_source: dict[str, Settings] = {name: {} for name in names}
    for table in _FIELD_TABLES:
        for key, value in options.get(table, {}).items():
            source, _, field = key.rpartition(".") if names else ("", "", key)
            if source:
                _require_source(source, names)
            (by_source[source] if source else common).setdefault(table, {})[field] = value
    return common, by_source


def _merge(base: Settings, overrides: Settings) -> Settings:
    """Merge `overrides` into `base`, and their tables by key."""
    return base | {
        name: _merge(base[name], value)
        if isinstance(value, dict) and isinstance(base.get(name), dict)
        else value
        for name, value in overrides.items()
    }


def _list_keys(settings: Settings) -> set[str]:
    """Name what the validated `settings` set, such as "envelope" and "fields.rating"."""
    keys = {f"{table}.{field}" for table in _FIELD_TABLES for field in settings.get(table, ())}
    ignored = {f"fields.{field}" for field, path in settings.get("fields", {}).items() if not path}
    return (keys - ignored) | (settings.keys() - _FIELD_TABLES)


def _get_field(key: str) -> str:
    return _FIELD_SETTINGS.get(key) or key.partition(".")[2]


def _has_field(source: Mapping, key: str) -> bool:
    return _get_field(key) in ("", *source.field_names)


def _require_fields(keys: set[str], sources: list[Mapping]) -> None:
    for key in sorted(keys):
        if not any(_has_field(source, key) for source in sources):
            types = " or ".join(dict.fromkeys(str(source.type) for source in sources))
            raise RenownError(f"{key} has no effect, as {types} has no field {_get_field(key)}")


def _drop_other_fields(source: Mapping) -> Mapping:
    """Return `source` without the inherited settings of fields that its type does not have."""
    settings: Settings = {
        table: {name: v for name, v in getattr(source, table).items() if name in source.field_names}
        for table in _FIELD_TABLES
    }
    settings |= {n: getattr(Mapping, n) for n in _FIELD_SETTINGS if not _has_field(source, n)}
    return replace(source, **settings)


def _require_distinct_topics(mapping: Mapping, sources: dict[str, Mapping]) -> None:
    owners = dict.fromkeys(mapping.topics, "the top of the file")
    for name, source in sources.items():
        table = f"[sources.{name}]"
        for topic in source.topics:
            if owners.setdefault(topic, table) != table:
                raise RenownError(
                    f"the topic {topic!r} is in both {owners[topic]} and {table}: give it one "
                    "source, and map several types of event with fields.type and [types]"
                )


def _require_source(name: str, names: Collection[str]) -> None:
    if name not in names:
        remedy = f"choose from {', '.join(names)}" if names else "the settings have no [sources]"
        raise RenownError(f"there is no source {name!r}: {remedy}")
