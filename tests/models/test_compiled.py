import subprocess
import sys

INNER_SOURCE = """
from renown_models.compiled import kernel

@kernel
def inner():
    return {}
"""

OUTER_SOURCE = """
from renown_models.compiled import kernel
from renown_trial.inner import inner

@kernel
def outer():
    return inner()
"""


def test_a_cached_kernel_is_reused_until_a_file_that_it_imports_changes(tmp_path):
    package = tmp_path / "renown_trial"
    package.mkdir()
    (package / "outer.py").write_text(OUTER_SOURCE)

    def run_and_count_cache_hits(value):
        (package / "inner.py").write_text(INNER_SOURCE.format(value))
        code = "from renown_trial.outer import outer; print(outer(), len(outer.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).split()

    assert run_and_count_cache_hits(1) == [b"1", b"0"]
    assert run_and_count_cache_hits(1) == [b"1", b"1"]
    # An older cache index may refer to deleted modules, so it must not be read.
    for index in package.rglob("*.nbi"):
        index.write_bytes(b"unreadable")
    assert run_and_count_cache_hits(22) == [b"22", b"0"]
