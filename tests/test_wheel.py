"""The wheel as users install it: on the latest Python, outside the checkout, unconstrained."""

import json
import shutil
import subprocess
import sys
import tomllib
import zipfile
from functools import partial
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from scripts.harness.install import fetch_kafka_jars, find_latest_python, find_program
from scripts.harness.market import build_environment
from scripts.harness.pages import read_steps, run_steps

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
USER_EXTRAS = ("evaluate", "lstm", "registry", "serve")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run([*build, "-o", output_directory, ROOT], check=True, capture_output=True)
    [path] = output_directory.glob("*.whl")
    return path


def build_user_environment():
    excluded_names = ("PYTHONPATH", "PIP_CONSTRAINT", "NUMBA_BOUNDSCHECK", "NUMBA_CACHE_DIR")
    return {k: v for k, v in build_environment().items() if k not in excluded_names}


def run_command(directory, *command, expected_exit_code=0):
    result = subprocess.run(
        command, cwd=directory, env=build_user_environment(), capture_output=True, text=True
    )
    assert result.returncode == expected_exit_code, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    """Return a virtual environment in which the wheel is installed."""
    directory = tmp_path_factory.mktemp("venv")
    run_command(directory, find_latest_python(), "-m", "venv", ".")
    requirement = f"{wheel}[{','.join(USER_EXTRAS)}]"
    run_command(directory, "bin/pip", "install", "--only-binary", ":all:", requirement)
    return directory


@pytest.fixture(scope="module")
def run_renown(venv, tmp_path_factory):
    """Return a function that runs the installed command in a directory with a simulated log."""
    run_installed = partial(run_command, tmp_path_factory.mktemp("user"), venv / "bin/renown")
    run_installed("simulate", "--tasks", "4000", "--workers", "400", "--out", "log.csv")
    return run_installed


@pytest.fixture
def tutorial_directory(venv, tmp_path):
    """Return a checkout without the sources. Its services are separate from a developer's."""
    fetch_kafka_jars()
    find_program("redis-server")
    for name in ("scripts", "examples"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("*.db"))
    (tmp_path / ".venv").symlink_to(venv)
    yield tmp_path
    run_command(tmp_path, sys.executable, "scripts/services", "down")


def test_wheel_contains_both_packages_and_nothing_else(wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packed == {
        str(file.relative_to(directory))
        for directory in (ROOT / "models", ROOT / "streams")
        for file in directory.rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }


def test_lower_bounds_are_the_tested_versions():
    constraints = (ROOT / "constraints.txt").read_text().splitlines()
    tested_versions = dict(line.split("==") for line in constraints if not line.startswith("#"))
    extras = PROJECT["optional-dependencies"]
    declared = [line for extra in (*USER_EXTRAS, "hmm") for line in extras[extra]]
    for requirement in map(Requirement, [*PROJECT["dependencies"], *declared]):
        if requirement.name != "renown":
            bounds = [s.version for s in requirement.specifier if s.operator in (">=", "==")]
            assert bounds == [tested_versions[requirement.name]], requirement


def test_version_option_prints_the_project_version(run_renown):
    assert run_renown("--version") == f"renown {PROJECT['version']}\n"


def test_demo_prints_scores(run_renown):
    assert "score" in run_renown("demo").lower()


def test_fitted_model_replays_the_log(run_renown):
    run_renown("fit", "log.csv", "--scale", "1:5", "--out", "model.json")
    assert "4000 applied" in run_renown("replay", "log.csv", "--model", "model.json")
    assert run_renown("scores").count("\n") > 300


def test_evaluate_writes_a_report_and_names_hmm_as_left_out(run_renown, tmp_path):
    report, results = tmp_path / "report.html", tmp_path / "results.json"
    output = run_renown("evaluate", "log.csv", "--scale=1:5", "--report", report, "--json", results)
    evaluation = json.loads(results.read_text())
    assert "gensim is not installed" in evaluation["left_out"]["hmm"]
    assert "gensim" in output and "gensim" in report.read_text()
    assert {"joint", "lds", "lightgbm"} <= evaluation["entrants"].keys()
    assert evaluation["mistakes"]["effects"]


def test_fitting_an_hmm_without_gensim_gives_the_install_command(run_renown):
    arguments = ("fit", "log.csv", "--scale=1:5", "--kind=hmm", "--out=hmm.json")
    output = run_renown(*arguments, expected_exit_code=1)
    assert "micromamba create" in output and "Traceback" not in output


def test_tutorial_prints_its_expected_output(tutorial_directory):
    steps = read_steps(ROOT / "docs/tutorial.md")
    assert any(step.command.startswith("renown run") for step in steps)
    run_steps(steps, tutorial_directory, build_user_environment())
