"""Reading `renown.toml`."""

import tomllib
from pathlib import Path

from renown_models.errors import RenownError
from renown_models.files import read_file
from renown_streams.ingest.mapping import Mapping
from renown_streams.ingest.sources import Settings, build_mapping

DEFAULT_CONFIG = Path("renown.toml")
MAX_CONFIG_BYTES = 4 * 1024 * 1024
# The settings of the store itself, each with an example value.
STORE_SETTINGS = {"scale": "1:5", "private_scale": "1:10", "subject": "client"}


def load_config(
    path: Path | None, options: Settings | None = None
) -> tuple[dict[str, str], Mapping]:
    """Return the store settings and the mapping in `path`, or else in DEFAULT_CONFIG, if any.

    The command-line `options` override the mapping's settings.
    """
    if not path and not DEFAULT_CONFIG.exists():
        return {}, build_mapping({}, options) if options else Mapping()
    path = path or DEFAULT_CONFIG
    content = read_file(path, MAX_CONFIG_BYTES, "a settings file")
    try:
        settings = tomllib.loads(content.decode("utf-8-sig"))
        values = {name: settings.pop(name) for name in STORE_SETTINGS if name in settings}
        for name, value in values.items():
            if not isinstance(value, str):
                raise RenownError(f'{name}: must be text, such as "{STORE_SETTINGS[name]}"')
        mapping = build_mapping(settings, other_names=STORE_SETTINGS)
    except RecursionError:
        raise RenownError(f"{path}: its values are nested too deeply") from None
    except (ValueError, RenownError) as error:
        raise RenownError(f"{path}: {error}") from None
    return values, build_mapping(settings, options) if options else mapping
