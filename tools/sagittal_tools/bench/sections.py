"""What `sagittal bench` measures. Each section yields rows."""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import sagittal
from sagittal import DEFAULT_MODEL, Corpus
from sagittal.testing import cost

from . import sockets
from .dashboard import measure_dashboard
from .inputs import generate_corpus, make_speech, write_speech
from .processes import BenchRow, start_server, time_command

BASE_CORPUS_MINUTES = 5


@dataclass(frozen=True)
class Bench:
    model_names: Sequence[str]
    corpus: Corpus
    temporary_directory: Path
    full: bool
    """Whether to add the large inputs, which take about half an hour."""

    @cached_property
    def models(self) -> Sequence[str]:
        """`model_names`, or else one for each method: the built-in ones, and a C-Mem of the corpus."""
        if self.model_names:
            return self.model_names
        sagittal.build("cmem", self.corpus).save(cmem := self.temporary_directory / "cmem")
        # A model on a pretrained encoder needs an extra and a download, and does not run live.
        names = [name for name in sagittal.installed().models.items if sagittal.load(name).features.name != "encoder"]
        return [*sorted(names, key=lambda name: name != DEFAULT_MODEL), str(cmem)]

    def library(self) -> Iterator[BenchRow]:
        """CPU seconds for each second of audio, features included."""
        for name in self.models:
            model = sagittal.load(name)
            yield {
                "model": model.name,
                "live, 10 ms blocks": round(cost(model, make_speech(20)), 4),
                "3 s at once": round(cost(model, make_speech(3), 5000, "all"), 4),
                "60 s at once": round(cost(model, make_speech(60), 5000, "all"), 4),
            }

    def command(self) -> Iterator[BenchRow]:
        """`sagittal invert` from start to exit."""
        for seconds in (3, 60, 600) if self.full else (3, 60):
            audio = write_speech(self.temporary_directory / f"{seconds}.flac", seconds)
            for name in self.models:
                sagittal.load(name).warm_up()
                yield {"model": Path(name).name, "audio s": seconds} | time_command(
                    "invert", audio, "-m", name, "-o", self.temporary_directory / f"{seconds}.csv"
                )

    def socket(self) -> Iterator[BenchRow]:
        """One live stream to a server on one core, from another process over loopback."""
        for name in self.models:
            with start_server("-m", name) as server:
                yield {"model": Path(name).name} | sockets.measure_live_streams(server, 1, 10, 20 if self.full else 5)

    def capacity(self) -> Iterator[BenchRow]:
        """The largest number of live streams that a server on one core serves on time."""
        for name in self.models if self.full else self.models[:1]:
            for row in sockets.search_capacity(name, 10 if self.full else 4):
                yield {"model": Path(name).name} | row

    def endurance(self) -> Iterator[BenchRow]:
        """One stream sent at full speed."""
        for name in self.models if self.full else self.models[:1]:
            with start_server("-m", name) as server:
                minutes = (600 if name == DEFAULT_MODEL else 30) if self.full else 10
                yield {"model": Path(name).name} | sockets.measure_full_speed(server, minutes)

    def dashboard(self) -> Iterator[BenchRow]:
        """At 120×40, watching a server in another process."""
        for name in self.models if self.full else self.models[:1]:
            with start_server("demo", "--loop", "-m", name) as server:
                yield {"model": Path(name).name} | measure_dashboard(
                    server, 140 if self.full and name == self.models[0] else 10
                )

    def offline(self) -> Iterator[BenchRow]:
        """Building, evaluating and tuning on all cores, on perturbed copies of the corpus."""
        networks = ["lstm", "bilstm"] if self.full and importlib.util.find_spec("torch") else []
        for minutes in (BASE_CORPUS_MINUTES, 10 * BASE_CORPUS_MINUTES) if self.full else (1,):
            corpus_directory = generate_corpus(self.corpus, self.temporary_directory / f"corpus{minutes}", minutes)
            model = self.temporary_directory / "model"
            for method in networks:
                short_training = ("--set", "members=1", "--set", "steps=200")
                yield {"job": f"build {method}, 200 steps", "corpus minutes": minutes} | time_command(
                    "build", method, corpus_directory, "-o", model, "--overwrite", *short_training
                )
            for method in ("codebook", "cmem", "gmem"):
                yield {"job": f"build {method}", "corpus minutes": minutes} | time_command(
                    "build", method, corpus_directory, "-o", model, "--overwrite"
                )
            yield {"job": "evaluate gmem", "corpus minutes": minutes} | time_command(
                "evaluate", model, "--corpus", corpus_directory
            )
            grid = ("--set", "target_interval=0.4", "--set", "episode_distance=1", "--set", "regression=0.6")
            yield {"job": "tune gmem, 3 points", "corpus minutes": minutes} | time_command(
                "tune", "gmem", corpus_directory, "-o", model, "--overwrite", *grid
            )

    def get_sections(self) -> dict[str, Callable[[], Iterator[BenchRow]]]:
        methods = (self.library, self.command, self.socket, self.capacity, self.endurance, self.dashboard, self.offline)
        return {method.__name__: method for method in methods}
