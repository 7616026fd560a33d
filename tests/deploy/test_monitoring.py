"""The alert rules and the dashboard's queries, checked by promtool."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from scripts.harness.install import find_program

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"
RULES = DEPLOY_DIRECTORY / "prometheus/alerts.yaml"
RULE_TESTS = sorted(Path(__file__).parent.glob("*_test.yaml"))


@pytest.fixture(scope="module")
def promtool():
    return find_program("promtool")


def assert_command_succeeds(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_rules_are_valid(promtool):
    assert_command_succeeds(promtool, "check", "rules", "--lint-fatal", RULES)


def test_every_rule_has_a_passing_unit_test(promtool):
    assert_command_succeeds(promtool, "test", "rules", *RULE_TESTS)
    tested = {n for path in RULE_TESTS for n in re.findall(r"alertname: (\w+)", path.read_text())}
    assert tested == set(re.findall(r"- alert: (\w+)", RULES.read_text()))


def test_dashboard_queries_are_valid(promtool, tmp_path):
    dashboard = json.loads((DEPLOY_DIRECTORY / "grafana/dashboard.json").read_text())
    queries = [t["expr"] for panel in dashboard["panels"] for t in panel.get("targets", [])]
    assert queries and all('namespace=~"$namespace"' in query for query in queries)
    rules = [
        {"record": f"query{index}", "expr": query.replace("$__rate_interval", "5m")}
        for index, query in enumerate(queries)
    ]
    path = tmp_path / "rules.json"
    path.write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert_command_succeeds(promtool, "check", "rules", path)
