"""Locate the programs that the servers need, and install those that are missing."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "renown"
POM = Path(__file__).with_name("pom.xml")
LATEST_PYTHON = "3.15"

# Each program's package in Debian and in conda-forge.
PACKAGES = {
    "redis-server": ("redis-server", "redis-server"),
    "redis-cli": ("redis-server", "redis-server"),
    "java": ("default-jre-headless", "openjdk=25"),
    "mvn": ("maven", "maven"),
    "openssl": ("openssl", "openssl"),
    "chromium": ("chromium", None),
    "promtool": ("prometheus", None),
}


class UnavailableError(Exception):
    """A server or program cannot be installed or started."""


def find_program(name: str) -> str:
    """Return the path of the program `name`, a key of PACKAGES. Install it if it is missing."""
    prefix = CACHE_DIRECTORY / "programs"
    if str(prefix / "bin") not in os.environ["PATH"]:
        os.environ["PATH"] += os.pathsep + str(prefix / "bin")
    debian_package, conda_package = PACKAGES[name]
    # conda-forge comes first because it has later releases than Debian.
    if not shutil.which(name) and shutil.which("micromamba") and conda_package:
        _install_from_conda_forge(name, prefix, conda_package)
    if not shutil.which(name) and shutil.which("apt-get") and os.geteuid() == 0:
        _update_debian_index()
        _install(name, "apt-get", "install", "-y", "--no-install-recommends", debian_package)
    if path := shutil.which(name):
        return path
    raise UnavailableError(
        f"{name} is missing: install it (in Debian, the package {debian_package})"
    )


def fetch_kafka_jars(pom: Path = POM) -> Path:
    """Return the directory of the jars that `pom` lists. Download them on first use."""
    jars = CACHE_DIRECTORY / f"kafka-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    if not jars.exists():
        find_program("java")
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE_DIRECTORY) as temporary_directory:
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
            download_directory = Path(temporary_directory, "jars")
            command = (
                find_program("mvn"),
                "-B",
                "-f",
                str(pom),
                goal,
                f"-DoutputDirectory={download_directory}",
            )
            _install("Apache Kafka", *command)
            download_directory.rename(jars)
    return jars


def find_postgresql_directory() -> Path:
    """Return the directory of `postgres`, `initdb` and `psql`. Install them if missing."""
    prefix = CACHE_DIRECTORY / "postgresql"
    executable = shutil.which("postgres") or next(
        Path("/usr/lib/postgresql").glob("*/bin/postgres"), None
    )
    if executable:
        return Path(executable).resolve().parent
    if not prefix.exists():
        _install_from_conda_forge("PostgreSQL", prefix, "postgresql")
    return prefix / "bin"


def find_latest_python() -> str:
    """Return the path of the latest Python, on which users install the wheel."""
    name = f"python{LATEST_PYTHON}"
    prefix = CACHE_DIRECTORY / name
    if path := shutil.which(name) or shutil.which(name, path=prefix / "bin"):
        return path
    _install_from_conda_forge(name, prefix, f"python={LATEST_PYTHON}")
    return str(prefix / "bin" / name)


def find_kubernetes_program(name: str) -> str:
    """Return the path of `kube-apiserver`, `etcd` or `kustomize`. Install all three if missing."""
    prefix = CACHE_DIRECTORY / "kubernetes"
    if path := shutil.which(name) or shutil.which(name, path=prefix / "bin"):
        return path
    _install_from_conda_forge(name, prefix, "kubernetes-server", "etcd", "kustomize")
    return str(prefix / "bin" / name)


@cache
def _update_debian_index() -> None:
    _install("Debian's package index", "apt-get", "update")


def _install_from_conda_forge(name: str, prefix: Path, *packages: str) -> None:
    if not shutil.which("micromamba"):
        raise UnavailableError(f"{name} is missing: install it, or install micromamba")
    subcommand = "install" if prefix.exists() else "create"
    target = ("-p", str(prefix), "-c", "conda-forge")
    _install(name, "micromamba", subcommand, "-y", *target, *packages)


def _install(name: str, *command: str) -> None:
    print(f"Installing {name} with {Path(command[0]).name}", file=sys.stderr)
    variables = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    result = subprocess.run(command, capture_output=True, text=True, env=variables)
    if result.returncode:
        raise UnavailableError(f"cannot install {name}:\n{(result.stdout + result.stderr)[-2000:]}")


def main() -> None:
    """Install everything, and report what is unavailable."""
    is_any_missing = False
    programs = (partial(find_program, name) for name in PACKAGES if name != "mvn")
    kubernetes = partial(find_kubernetes_program, "kube-apiserver")
    for install in (fetch_kafka_jars, find_latest_python, kubernetes, *programs):
        try:
            install()
        except UnavailableError as error:
            print(f"The tests that need this will NOT run: {error}", file=sys.stderr)
            is_any_missing = True
    sys.exit(is_any_missing)


if __name__ == "__main__":
    main()
