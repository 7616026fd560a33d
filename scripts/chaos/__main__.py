"""Stream events through two updaters under faults, and check every guarantee after each fault.

    python -m scripts.chaos --events 1000000 --faults 60
    python -m scripts.chaos --events 5000 --faults 6 --runs 20

The seed fixes the events and the order of faults. Their timing is not deterministic.
"""

import argparse
import shutil
import signal
import tempfile
import time
from pathlib import Path

from scripts.chaos.faults import FAULT_NAMES
from scripts.chaos.run import STORES, Plan, create_kafka_cluster, fit_model, run_plan


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts.chaos", description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=1_000_000, help="in each run")
    parser.add_argument("--faults", type=int, default=60, help="in each run")
    parser.add_argument("--seed", type=int, default=1, help="of the first run")
    parser.add_argument("--runs", type=int, default=1, help="with seeds that count up")
    parser.add_argument("--store", choices=STORES, help="by default, an odd seed takes a cluster")
    parser.add_argument(
        "--only", nargs="+", choices=FAULT_NAMES, metavar="FAULT", help=", ".join(FAULT_NAMES)
    )
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    directory = Path(tempfile.mkdtemp(prefix="renown-chaos-"))
    print(f"Data and logs stay in {directory} if a run fails.", flush=True)
    with create_kafka_cluster(directory / "kafka") as brokers:
        model = fit_model(directory)
        for seed in range(arguments.seed, arguments.seed + arguments.runs):
            store = arguments.store or ("cluster" if seed % 2 else "sentinel")
            plan = Plan.generate(arguments.events, arguments.faults, seed, store, arguments.only)
            started_at = time.time()
            summary = run_plan(plan, brokers, model, directory / f"seed{seed}")
            print(f"Seed {seed} passed in {time.time() - started_at:.0f} s: {summary}", flush=True)
            shutil.rmtree(directory / f"seed{seed}")
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
