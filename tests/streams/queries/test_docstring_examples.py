"""The examples in the docstrings of `Reputations` run."""

import doctest
import re
import shlex

from renown_streams.queries import reputations as module
from tests.streams.ingest.helpers import run_command


def test_docstring_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in re.findall(r"`renown (.*?)`", module.__doc__):
        result = run_command(*shlex.split(command))
        assert result.code == 0, result.err
    with module.Reputations.open("renown.db") as reputations:
        failed, attempted = doctest.testmod(module, extraglobs={"reputations": reputations})
    assert failed == 0 and attempted >= 17
