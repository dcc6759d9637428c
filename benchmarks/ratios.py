"""Sagittal's cost beside the plain baselines', in one run on one core.

usage: python benchmarks/ratios.py BASELINES.py CORPUS [default | memories]
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import sagittal
from sagittal.testing import cost
from sagittal_tools.bench.inputs import generate_corpus, write_speech
from sagittal_tools.bench.processes import time_command

REPEATS = 3
STREAM_COUNT, BATCH_BLOCKS = 200, 250
PAPER_NODES, PAPER_CHANNELS = 100_000, 14


def run_baseline(*arguments: object) -> float:
    output = subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True).stdout
    return float(json.loads(output)["rtf"])


def measure_cost(model: sagittal.Model, recordings: list[sagittal.Array], live: bool) -> float:
    """Features included, and a new stream for each recording."""
    costs = [cost(model, audio, *((10, None) if live else (5000, "all"))) for audio in recordings]
    return float(np.average(costs, weights=[len(audio) for audio in recordings]))


def measure_batch_cost(model: sagittal.Model, recordings: list[sagittal.Array]) -> float:
    """Return the cost per stream of 20 ms blocks, with a fifth of the streams in each call, as in a server's rounds."""
    pcm = (np.concatenate(recordings).clip(-1, 1) * 32767).astype("<i2")
    blocks = [pcm[offset : offset + 320].tobytes() for offset in range(0, len(pcm) - 320, 320)]
    batch = model.batch(sagittal.SAMPLE_RATE)
    streams = [batch.open() for _ in range(STREAM_COUNT)]
    start_cpu = time.process_time()
    for block_index in range(BATCH_BLOCKS):
        for group_index in range(5):
            batch.push(
                {
                    stream_id: blocks[(block_index + 37 * stream_id) % len(blocks)]
                    for stream_id in streams[group_index::5]
                }
            )
    return (time.process_time() - start_cpu) / (STREAM_COUNT * BATCH_BLOCKS * 0.02)


def get_graph_size(model: sagittal.Model) -> tuple[int, float]:
    nodes = int((model.method.row_classes >= 0).sum())
    return nodes, model.method.graphs.count_edges() / nodes / len(model.channels)


def print_ratio(name: str, pairs: list[tuple[float, float]]) -> None:
    cost_s, baseline_s = np.median(pairs, axis=0)
    print(
        f"{name}: {cost_s:.4f} against {baseline_s:.4f} CPU s/s, {baseline_s / cost_s:.1f} times cheaper",
        flush=True,
    )


def measure_paper_size(
    corpus: sagittal.Corpus, small: sagittal.Model, recordings: list[sagittal.Array], work_directory: Path
) -> None:
    seconds = sum(len(audio) / rate for audio, rate in (utterance.audio() for utterance in corpus.split("train")))
    minutes = 1.01 * seconds / 60 * PAPER_NODES / get_graph_size(small)[0]
    directory = generate_corpus(corpus, work_directory / "large", minutes, (PAPER_CHANNELS - len(small.channels)) // 2)
    channels = sagittal.Corpus(directory).split("train")[0].track().channels
    travel = [*small.anatomy.travel, *small.anatomy.travel][: len(channels)]
    tolerances = {"target_interval": 0.21, "episode_distance": 0.6}
    sets = [f"--set={key}.{c}={share * t:.3f}" for key, share in tolerances.items() for c, t in zip(channels, travel)]
    for method, settings in (("gmem", sets), ("codebook", [])):
        build = time_command("build", method, directory, "-o", work_directory / method, *settings)
        invert = time_command(
            "invert",
            write_speech(work_directory / "speech.flac", 30),
            "-m",
            work_directory / method,
            "-o",
            work_directory / "out.csv",
        )
        model = sagittal.load(work_directory / method)
        graph_size = "{} nodes, {:.0f} edges a node, ".format(*get_graph_size(model)) if method == "gmem" else ""
        print(
            f"{method} at the paper's size ({graph_size}{len(channels)} channels): built in {build['seconds']} s and "
            f"{build['MB']} MB; runs in {invert['MB']} MB "
            f"at {measure_cost(model, recordings, live=True):.3f} CPU s/s live",
            flush=True,
        )


def compare_default(baselines: Path, recordings: list[sagittal.Array]) -> None:
    default = sagittal.load()
    with_visemes = default.configured(post=["visemes"])
    measurements = {
        "whole files": lambda: measure_cost(default, recordings, live=False),
        "10 ms blocks": lambda: measure_cost(default, recordings, live=True),
        "10 ms blocks with visemes": lambda: measure_cost(with_visemes, recordings, live=True),
        f"one of {STREAM_COUNT} speakers in a batch, 20 ms blocks": lambda: measure_batch_cost(default, recordings),
    }
    pairs: dict[str, list[tuple[float, float]]] = {name: [] for name in measurements}
    for _ in range(REPEATS):
        baseline_cost = run_baseline(baselines, "convnet")
        for name, measure in measurements.items():
            pairs[name].append((measure(), baseline_cost))
    for name in measurements:
        print_ratio(f"default model, {name} / convnet", pairs[name])


def compare_memories(baselines: Path, directory: Path, recordings: list[sagittal.Array]) -> None:
    corpus = sagittal.Corpus(directory)
    default_memory, paper = (
        sagittal.build("gmem", corpus),
        sagittal.build("gmem", corpus, {"preset": "paper", "beam": 1000}),
    )
    baseline_cost = run_baseline(baselines, directory, "gmem")
    for name, memory in (
        ("default", default_memory),
        ("beam 1000", default_memory.configured({"beam": 1000})),
        ("paper", paper),
    ):
        print_ratio(
            f"gmem, {name} ({get_graph_size(memory)[1]:.0f} edges a node), 10 ms blocks / plain gmem",
            [(measure_cost(memory, recordings, live=True), baseline_cost) for _ in range(REPEATS)],
        )
    with tempfile.TemporaryDirectory() as work_directory:
        measure_paper_size(corpus, paper, recordings, Path(work_directory))


def main(baselines: Path, directory: Path, sections: list[str]) -> None:
    recordings = [utterance.audio()[0] for utterance in sagittal.Corpus(directory).split("test")]
    if "default" in sections:
        compare_default(baselines, recordings)
    if "memories" in sections:
        compare_memories(baselines, directory, recordings)


if __name__ == "__main__":
    if sys.argv[3:] not in ([], ["default"], ["memories"]) or len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or ["default", "memories"])
