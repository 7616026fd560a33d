"""Run the README's commands verbatim."""

import subprocess
import sys
from pathlib import Path

from scripts.harness.market import build_environment
from scripts.harness.pages import read_code_blocks

ROOT = Path(__file__).parent.parent


def test_the_readme_leads_from_a_log_to_an_explained_score(tmp_path):
    (tmp_path / ".venv").symlink_to(sys.prefix)
    [commands] = [b for b in read_code_blocks(ROOT / "README.md", "sh") if "renown fit" in b]
    result = subprocess.run(
        ["bash", "-ec", commands],
        cwd=tmp_path,
        env=build_environment(),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "20000 applied" in result.stdout and "If voided" in result.stdout
