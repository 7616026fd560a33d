"""Model files: versioned JSON, identified by a hash of their content."""

import base64
import hashlib
import json
from functools import lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from renown_models.errors import RenownError
from renown_models.files import read_file, write_output
from renown_models.kinds import load_kind
from renown_models.model import Model
from renown_models.parameter_validation import find_invalid_parameter
from renown_models.policy_file import decode_policy, encode_policy
from renown_models.population import Population
from renown_models.scale import Scale

FORMAT = 3
MAX_FILE_BYTES = 256 * 1024 * 1024
# Parsing needs up to 100 bytes for each value. Arrays are base64 strings, so only names add many.
MAX_JSON_VALUES = 2_000_000
ID_BITS = 48
_POPULATION_ARRAYS = ("workers", "priors", "quantiles", "usual_amounts")

# The format and content of each model loaded from an older format. They preserve its stored id.
_OLD_FORMAT_FILES: WeakKeyDictionary[Model, tuple[int, dict[str, Any]]] = WeakKeyDictionary()


@lru_cache(maxsize=8)
def compute_model_id(model: Model) -> str:
    """Return the kind of `model` and a hash of its file, such as `joint-3fa9c01d22be`."""
    return _compute_id(_get_format_and_content(model)[1])


def compute_state_code(model: Model) -> int:
    """Return the code that identifies `model` and its filter version in a stored state."""
    filter_version = load_kind(model.kind).filter_version
    return int(compute_model_id(model).rpartition("-")[2], 16) + (filter_version - 1 << ID_BITS)


def dumps(model: Model) -> bytes:
    """Serialize `model` to the bytes of a model file."""
    version, content = _get_format_and_content(model)
    return json.dumps({"renown_model": version, "id": compute_model_id(model), **content}).encode()


def loads(data: bytes, source: str) -> Model:
    """Parse and validate the model file in `data`. `source` names it in error messages."""
    try:
        content = json.loads(data)
        version = content.pop("renown_model")
        if version > FORMAT:
            raise RenownError(f"{source} has model format {version}: upgrade Renown to read it")
        if content.pop("id") != _compute_id(content):
            raise RenownError(f"{source} is damaged: its content does not match its id")
        model = _decode_model(content, version)
        shapes = load_kind(model.kind).get_shapes(model.parameters)
        if name := find_invalid_parameter(model.parameters, shapes):
            raise RenownError(f"{source} is damaged: {name} is not finite, or has the wrong shape")
    except ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError:
        raise RenownError(f"{source} is damaged, or is not a Renown model") from None
    if version < FORMAT:
        _OLD_FORMAT_FILES[model] = version, content
    return model


def save(model: Model, path: Path) -> None:
    """Write `model` to `path` atomically. A model has no ids of workers, so it is not private."""
    data = dumps(model)
    _validate_size(data, path)
    write_output(path, data, is_private=False)


def load(path: Path) -> Model:
    """Read and validate the model file at `path`."""
    data = read_file(path, MAX_FILE_BYTES, "a model file")
    if b'"renown_model"' not in data:
        raise RenownError(f"{path} is damaged, or is not a Renown model")
    _validate_size(data, path)
    return loads(data, str(path))


def _validate_size(data: bytes, path: Path) -> None:
    if len(data) > MAX_FILE_BYTES or sum(map(data.count, b",[{")) > MAX_JSON_VALUES:
        raise RenownError(
            f"{path} exceeds the limit for a model file: {MAX_FILE_BYTES:,} bytes and "
            f"{MAX_JSON_VALUES:,} JSON values"
        )


def _compute_id(content: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode())
    return f"{content['kind']}-{digest.hexdigest()[: ID_BITS // 4]}"


def _get_format_and_content(model: Model) -> tuple[int, dict[str, Any]]:
    return _OLD_FORMAT_FILES.get(model) or (FORMAT, _encode_model(model))


def _encode_model(model: Model) -> dict[str, Any]:
    scales = {"scale": model.scale, "private_scale": model.private_scale}
    return {
        "kind": model.kind,
        **{
            name: [float(scale.lowest), float(scale.highest)]
            for name, scale in scales.items()
            if scale
        },
        "details": model.details,
        "competencies": model.competencies,
        "categories": model.categories,
        "skills": model.skills,
        "text_is_description": model.text_is_description,
        "parameters": {
            name: _encode_array(value) for name, value in model.parameters._asdict().items()
        },
        **({"population": _encode_population(model.population)} if model.population else {}),
        **({"policy": encode_policy(model.policy)} if model.policy else {}),
        **({"currency": model.currency} if model.currency else {}),
    }


def _encode_population(population: Population) -> dict[str, Any]:
    arrays = {name: getattr(population, name) for name in _POPULATION_ARRAYS}
    encoded = {name: _encode_array(array) for name, array in arrays.items() if array is not None}
    return {"names": population.names, **encoded}


def _decode_population(content: dict[str, Any]) -> Population:
    names = tuple((kind, name) for kind, name in content["names"])
    return Population(names, *(_decode_array(content.get(name)) for name in _POPULATION_ARRAYS))


def _decode_model(content: dict[str, Any], version: int) -> Model:
    parameters = {name: _decode_array(value) for name, value in content["parameters"].items()}
    kind = load_kind(content["kind"])
    if version < FORMAT:
        is_fitted = content["details"].get("fitted", True)
        parameters = kind.migrate_parameters(parameters, version, is_fitted)
    return Model(
        content["kind"],
        Scale(*content["scale"]),
        kind.parameters(**parameters),
        tuple(content["competencies"]),
        tuple(content["categories"]),
        tuple(content["skills"]),
        content["text_is_description"],
        content["details"],
        Scale(*content["private_scale"]) if "private_scale" in content else None,
        _decode_population(content["population"]) if "population" in content else None,
        decode_policy(content.get("policy", {})),
        str(content["currency"]) if "currency" in content else None,
    )


def _encode_array(value: Any) -> Any:
    array = np.asarray(value)
    if array.ndim == 0:
        return array.item()
    data = base64.b64encode(array.tobytes()).decode()
    return {"dtype": array.dtype.str, "shape": array.shape, "data": data}


def _decode_array(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    data = bytearray(base64.b64decode(value["data"]))
    return np.frombuffer(data, value["dtype"]).reshape(value["shape"])
