"""How many live streams one core holds on time, as a ratio to the plain convnet's cost in the same run.

It then gives how many streams each of three new servers admits by default. It takes about three minutes,
and needs two idle cores: one for the server and one for the streams.

usage: python benchmarks/capacity.py BASELINES.py [MODEL]
"""

import json
import subprocess
import sys

from sagittal import DEFAULT_MODEL
from sagittal.live import Limits
from sagittal_tools.bench.processes import start_server
from sagittal_tools.bench.sockets import count_admitted_streams, search_capacity

TRIAL_S = 10


def measure_convnet_cost(baselines: str) -> float:
    output = subprocess.run([sys.executable, baselines, "convnet"], check=True, capture_output=True).stdout
    return float(json.loads(output)["rtf"])


def main(baselines: str, model: str = DEFAULT_MODEL) -> None:
    initial_cost, stream_count = measure_convnet_cost(baselines), 0
    for row in search_capacity(model, TRIAL_S):
        print(", ".join(f"{key}: {value}" for key, value in row.items()), flush=True)
        if row["on time"]:
            stream_count = row["streams"]
    if not stream_count:
        sys.exit("No trial stayed on time. Is the machine busy?")
    convnet = min(initial_cost, measure_convnet_cost(baselines))
    print(
        f"{stream_count} streams on one core, so {1 / stream_count:.5f} against the convnet's {convnet:.4f} CPU s/s: "
        f"{stream_count * convnet:.1f} times cheaper"
    )
    for _ in range(3):
        with start_server("-m", model, f"--max-load={Limits().load}") as server:
            admitted_count = count_admitted_streams(server)
        print(f"a new server admits {admitted_count} streams: {admitted_count / stream_count:.0%} of that", flush=True)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
