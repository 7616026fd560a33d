"""Released versions of Renown, built from the repository's history."""

import io
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from scripts.harness.install import CACHE_DIRECTORY

# The commit that released each format of the store.
RELEASE_COMMITS = {1: "6418869", 2: "5603dc0"}
# Both releases use private attributes of these exact versions.
_PINNED_LIBRARIES = ("aiokafka==0.14.0", "faust-streaming==0.15.3")
_ROOT = Path(__file__).parents[2]


def prepare_release(store_format: int) -> dict[str, str]:
    """Install the release of `store_format`. Return variables that make `renown` run it."""
    commit = RELEASE_COMMITS[store_format]
    # The directory also keeps the release's compiled kernels between runs.
    directory = CACHE_DIRECTORY / f"released-{commit}-{sys.implementation.cache_tag}"
    if not directory.exists():
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as temporary_directory:
            staged = Path(temporary_directory, "release")
            _install_release(commit, staged)
            staged.rename(directory)
    search_path = ":".join(str(directory / name) for name in ("models", "streams", "libraries"))
    return {"PYTHONPATH": search_path, "NUMBA_OPT": "0"}


def _install_release(commit: str, directory: Path) -> None:
    archive = subprocess.check_output(["git", "archive", commit, "models", "streams"], cwd=_ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory)
    # aiokafka 0.14 imports async-timeout, which later releases do not install.
    requirements = (*_PINNED_LIBRARIES, "async-timeout")
    pip = (sys.executable, "-m", "pip", "install", "--quiet", "--no-deps")
    subprocess.run([*pip, "--target", directory / "libraries", *requirements], check=True)
