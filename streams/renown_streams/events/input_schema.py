"""The JSON types that each value type accepts, for validation and the published JSON Schema."""

from typing import Annotated, Any, Literal, TypedDict

from pydantic import Field, GetPydanticSchema, ValidationError, WithJsonSchema
from pydantic_core import CoreSchema
from pydantic_core import core_schema as core

from renown_streams.events.fields import EVENT_TYPE_NAMES, FIELDS, ValueType

MAX_RECORD_BYTES = 1_000_000
MAX_REVISION = 2**63 - 2

# The message for a value that its type does not accept.
TYPE_ERRORS: dict[ValueType, str] = {
    "type": f"must be one of {', '.join(EVENT_TYPE_NAMES.values())}: "
    "see --event-type, --only and --field type=",
    "id": "must be a string or an integer",
    "name": "must be a string or an integer",
    "names": "must be a list of names, or names joined by |",
    "text": "must be a string",
    "number": "must be a finite number",
    "scores": "must be a finite number for each name in an object",
    "time": "must be RFC 3339, or Unix seconds or milliseconds, "
    "unless --time-format says otherwise",
    "revision": "must be a whole number, 0 or more, or a time that --field revision=PATH names",
}


def _build_union(value_type: ValueType, *choices: CoreSchema) -> GetPydanticSchema:
    """Accept null or the first matching choice, and otherwise fail with one message."""
    union = core.union_schema(list(choices), mode="left_to_right")
    schema = core.custom_error_schema(union, "field", custom_error_message=TYPE_ERRORS[value_type])
    return GetPydanticSchema(lambda *_: core.nullable_schema(schema))


_EMPTY = core.literal_schema([""])
_STRING = core.str_schema(strict=True)
# A float such as 7.0, in the range where floats represent every integer.
_WHOLE_FLOAT = core.chain_schema(
    [core.float_schema(strict=True, gt=-(2**53), lt=2**53, multiple_of=1), core.int_schema()]
)
_IDENTIFIER = (_STRING, core.int_schema(strict=True), _WHOLE_FLOAT)
_REVISION = core.int_schema(ge=0, le=MAX_REVISION)
_SKILL = core.no_info_after_validator_function(
    lambda name: "" if name is None else str(name),
    core.nullable_schema(core.union_schema(list(_IDENTIFIER), mode="left_to_right")),
)

Id = Annotated[str | int | None, _build_union("id", *_IDENTIFIER)]
Name = Id
Skills = Annotated[
    list[str] | str | None,
    _build_union("names", core.list_schema(core.str_schema()), _STRING, core.list_schema(_SKILL)),
]
# Lax mode parses quoted numbers. It is chained to a string because it would also read `true` as 1.
_Number = Annotated[
    float | Literal[""] | None,
    _build_union(
        "number",
        core.float_schema(strict=True, allow_inf_nan=False),
        core.chain_schema([_STRING, core.float_schema(allow_inf_nan=False)]),
        _EMPTY,
    ),
]
_Revision = Annotated[
    int | Literal[""] | None,
    _build_union(
        "revision",
        core.int_schema(strict=True, ge=0, le=MAX_REVISION),
        core.chain_schema([_STRING, _REVISION]),
        core.chain_schema([_WHOLE_FLOAT, _REVISION]),
        _EMPTY,
    ),
]
_TIME_SCHEMA = {"type": ["string", "number", "null"], "format": "date-time"}

ANNOTATIONS: dict[ValueType, Any] = {
    "type": Annotated[
        str | None, _build_union("type", core.literal_schema([*EVENT_TYPE_NAMES.values()]))
    ],
    "id": Id,
    "name": Name,
    "names": Skills,
    "text": str | None,
    "number": _Number,
    "scores": dict[str, _Number] | None,
    "time": Annotated[Any, WithJsonSchema(_TIME_SCHEMA)],  # see ingest/validation/times.py
    "revision": _Revision,
}
_PROPERTIES = {
    name: Annotated[ANNOTATIONS[field.value_type], Field(description=field.description)]
    for name, field in FIELDS.items()
}
Event = TypedDict("Event", _PROPERTIES, total=False)  # type: ignore[misc]
Event.__doc__ = "A task ended, its rating was withdrawn or restored, or a worker is to be erased."


def format_first_error(error: ValidationError) -> str:
    """Return the first failure in `error` as `field: message`."""
    failure = error.errors()[0]
    return f"{failure['loc'][0]}: {failure['msg']}" if failure["loc"] else "is not a JSON object"
