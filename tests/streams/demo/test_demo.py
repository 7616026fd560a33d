import json
import re
import signal
from itertools import islice

import httpx
from numba import njit

from renown_models.kinds.joint.built_in_model import create_built_in_model
from renown_models.scale import RatingScales
from renown_models.simulation.marketplace import FIVE_STARS, simulate_market
from renown_streams import Reputations
from renown_streams.demo import runner
from renown_streams.demo.simulated_market import SimulatedMarket
from scripts.harness.market import RENOWN, build_environment, run_cli
from scripts.harness.servers import Process, wait_until
from tests.streams.examples import create_store_metadata
from tests.streams.web.server_thread import parse_events


def test_without_terminal_demo_prints_one_table_and_removes_its_files(tmp_path):
    output = run_cli("demo", cwd=tmp_path, env={"TMPDIR": str(tmp_path)}).stdout
    assert output.count("12,000 tasks in, 12,000 changes out") == output.count("turns bad") == 1
    assert "\x1b" not in output
    score, average = map(float, re.search(r"score (\S+), average (\S+)", output).groups())
    assert 0 < score < average
    assert not list(tmp_path.iterdir())


def test_on_terminal_demo_animates_and_prints_compile_notice_once(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(runner, "FRAME_INTERVAL_SECONDS", 0)
    with runner.set_up_demo(600, 10, seed=2) as demo:
        assert njit(lambda: 1)() + njit(lambda: 2)() == 3
        runner.run_in_terminal(demo)
    output, errors = capsys.readouterr()
    assert len(set(re.findall(r"(\d+) tasks in", output))) == runner.FRAME_COUNT
    assert errors.count("Compiling") == 1


def test_market_loops_without_growing_the_store():
    model = create_built_in_model(RatingScales(FIVE_STARS))
    store = create_store_metadata(model=model).store
    market = SimulatedMarket(simulate_market(300, 10, 0), model, store)
    reputations = Reputations(store)
    cycles = [[json.loads(change) for change in market.apply_tasks(1000)] for _ in range(3)]
    assert [len(cycle) for cycle in cycles] == [300] * 3
    assert max(change["at"] for change in cycles[1]) <= min(change["at"] for change in cycles[2])
    assert sum(reputations.score(f"w{n + 1}").tasks for n in range(10)) == 300
    assert store.list_outbox(0) == []


def test_serve_streams_changes_and_removes_its_files(tmp_path):
    command = [*RENOWN, "demo", "--serve", "--port", "0", "--tasks", "600", "--workers", "20"]
    with Process(tmp_path, command, build_environment(TMPDIR=str(tmp_path))) as demo:
        wait_until(lambda: "Open" in demo.log.read_text() or not demo.running, "the demo", 300)
        url = re.search(r"http://[^#]+", demo.log.read_text())[0]
        with httpx.stream("GET", f"{url}api/changes", timeout=60) as stream:
            changes = (data for name, data in parse_events(stream) if name == "change")
            for change in islice(changes, 2):
                response = httpx.get(f"{url}api/score", params={"worker": change["worker_id"]})
                assert response.json()["tasks"] >= change["tasks"] > 0
        assert demo.stop(signal.SIGTERM) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["log"]
