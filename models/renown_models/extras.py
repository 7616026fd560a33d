"""Optional dependencies, by the extra that installs them."""

from importlib.util import find_spec

from renown_models.errors import RenownError

_LIBRARIES = {
    "hmm": ("gensim", "sklearn"),
    "evaluate": ("lightgbm", "sklearn", "matplotlib", "threadpoolctl"),
    "lstm": ("autograd",),
    "serve": ("fastapi", "fastapi_offline", "uvicorn"),
    "registry": ("confluent_kafka", "fastavro"),
}
# pip has no build of gensim for Python 3.14 or later. conda-forge has one for 3.14.
_GENSIM_COMMAND = (
    "micromamba create -y -n renown -c conda-forge python=3.14 gensim pip"
    " && micromamba run -n renown pip install '.[hmm,evaluate]'"
)


def describe_missing_library(extra: str) -> str:
    """Return the first missing library of `extra` and its install command, or "" if none is."""
    for library in _LIBRARIES[extra]:
        if find_spec(library) is None:
            command = _GENSIM_COMMAND if library == "gensim" else f"pip install '.[{extra}]'"
            return f"{library} is not installed. In Renown's source directory, run: {command}"
    return ""


def require_extra(extra: str) -> None:
    """Raise `RenownError` with the install command if a library of `extra` is missing."""
    if message := describe_missing_library(extra):
        raise RenownError(message)
