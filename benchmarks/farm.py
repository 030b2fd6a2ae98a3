"""How a farm's rate grows with its devices, and the most that the coordinator can keep up with.

    python -m benchmarks.farm

Workers only pose as devices, so this measures the coordination and no hardware. Every contest waits
as long as a trial. The scheduler and the workers share this machine's cores with the coordinator.
"""

import sys
import tempfile
import time
from pathlib import Path

from distributed import Client

import autotune
from benchmarks.posing import loopback_cluster

WORKLOAD, WORKERS, TARGET = "argmax(f32[64,128256], axis=1)", 16, 12


def rate(workers: int, seconds: float, trials: int) -> float:
    """Trials a second, over a whole call of `tune`."""
    with tempfile.TemporaryDirectory() as folder, loopback_cluster(Path(folder)) as cluster:
        for device in range(workers):
            cluster.worker(device=device, seconds=seconds)
        with Client(cluster.address) as client:
            client.wait_for_workers(workers)
        farm = {"scheduler": cluster.address}
        autotune.tune(WORKLOAD, trials=1, farm=farm)  # imports
        start = time.perf_counter()
        result = autotune.tune(WORKLOAD, trials=trials, db=Path(folder) / "tuned.db", farm=farm)
        assert len({trial.code for trial in result.trials}) > 0.98 * trials  # so each one waited
        return len(result.trials) / (time.perf_counter() - start)


def main() -> None:
    print("| Workers | Each trial waits, s | Trials | Trials a second |\n|--:|--:|--:|--:|")
    rates = []
    for run in ((1, 1, 32), (WORKERS, 1, 32 * WORKERS), (WORKERS, 0, 32 * WORKERS)):
        rates.append(rate(*run))
        print("| {} | {} | {} |".format(*run), f"{rates[-1]:.2f} |", flush=True)
    ratio = rates[1] / rates[0]
    print(f"\n{ratio:.1f}x. Target of {TARGET}x: {'met' if ratio >= TARGET else 'missed'}")
    sys.exit(ratio < TARGET)


if __name__ == "__main__":
    main()
