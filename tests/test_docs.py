"""The reference pages agree with the code."""

import re
import tomllib
from pathlib import Path

import pytest
import typer

from renown_models.errors import RenownError
from renown_streams.cli.main import app
from renown_streams.ingest.config_file import load_config
from scripts import command_reference
from scripts.harness.market import run_cli
from scripts.harness.pages import read_code_blocks

ROOT = Path(__file__).parent.parent
SETTINGS_PAGE = ROOT / "docs/settings.md"


def test_commands_page_is_current():
    assert command_reference.PAGE.read_text() == command_reference.render_page(), (
        "run `python -m scripts.command_reference`"
    )


def test_commands_page_names_each_option_in_its_section_or_a_linked_one():
    sections = {
        text.partition("\n")[0].lower(): text
        for text in command_reference.PAGE.read_text().split("\n## ")
    }
    for name, command in command_reference.list_commands(typer.main.get_command(app)):
        titles = re.findall(r"\[(mapping options|file options)\]", sections[name])
        text = "".join(sections[title] for title in [name, *titles])
        expected = {flag for p in command.params for flag in p.opts if flag.startswith("--")}
        assert set(re.findall(r"`(--[\w-]+)", text)) == expected, name


@pytest.mark.parametrize(
    ("arguments", "expected_exit_code"),
    [
        ("replay log.csv --scale 1:5", 0),
        ("replay missing.csv --scale 1:5", 1),
        ("replay log.csv --scale 1:4", 1),
        ("replay --no-such-option", 2),
    ],
)
def test_exit_codes_are_as_documented(arguments, expected_exit_code, tmp_path):
    rows = ["worker_id,task_id,completed_at,rating", "w1,t1,2026-01-01,4", "w1,t2,2026-01-02,5"]
    (tmp_path / "log.csv").write_text("\n".join(rows) + "\n")
    assert run_cli(*arguments.split(), check=False, cwd=tmp_path).returncode == expected_exit_code
    assert f"\n| {expected_exit_code} | " in command_reference.PAGE.read_text()


def test_settings_page_names_exactly_the_accepted_keys(tmp_path):
    path = tmp_path / "renown.toml"
    path.write_text("no_such_key = 1")
    with pytest.raises(RenownError, match="choose from") as raised:
        load_config(path)
    accepted_keys = str(raised.value).partition("choose from ")[2].split(", ")
    documented_keys = re.findall(r"^\| `(\w+)` \|", SETTINGS_PAGE.read_text(), re.MULTILINE)
    assert sorted(documented_keys) == sorted(accepted_keys)


def test_settings_page_has_a_valid_example(tmp_path):
    [example] = read_code_blocks(SETTINGS_PAGE, "toml")
    path = tmp_path / "renown.toml"
    path.write_text(example)
    store_settings, mapping = load_config(path)
    assert store_settings == {"scale": "1:5"}
    assert mapping.fields == tomllib.loads(example)["fields"]
