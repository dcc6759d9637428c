"""G-Mem, C-Mem and the codebook as method plugins. The kernels are imported only when one is used."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from sagittal import (
    ALL,
    FRAME_MS,
    Anatomy,
    Array,
    Lookahead,
    Method,
    MethodOptions,
    Parts,
    Request,
    SagittalError,
    StoredStage,
    Stream,
    Training,
    installed,
    option,
)

from .store import COST_SCALE, PADDING, FrameStore, Regression, build_store

if TYPE_CHECKING:
    from .decoder import SearchKernel

MAX_BEAM = 50_000  # with BEAM_SLACK, a survivor index fits in 16 bits
LIVE_LOOKAHEAD_FRAMES = 8
REFERENCE_CLASS_SIZE, GUIDED_CLASS_SIZE = 150, 50  # a guided search needs fewer edges
PAPER_TOLERANCES = (0.25, 0.6)  # δ and Δ in standard deviations
LEARNED_REGRESSION, LEARNED_GUIDANCE = 0.7, 15
DEFAULT_BEAM, LEARNED_BEAM = 1000, 64


def _declare_window_option(default: int, grid: tuple[int, ...]) -> Any:
    max_window_ms = (2 * PADDING + 1) * FRAME_MS
    help = "Length in ms of the acoustic window that is compared."
    return option(default, help, per_channel=True, rebuild=False, grid=grid, ge=FRAME_MS, le=max_window_ms)


def _declare_interval_option(grid: tuple[float, ...]) -> Any:
    help = "δ: the half-width in mm of the target interval around the measured next position. By default from the data."
    return option(None, help, per_channel=True, grid=grid, grid_in_travel=True, ge=0)


class StoreOptions(MethodOptions):
    features: str = option("learned", "The features that are compared.")
    episodes: Literal["auto", "phones", "found"] = option(
        "auto", "Cut episodes at the phone labels, or by clustering; auto uses labels if every speaker has some."
    )
    regression: float | None = option(
        None,
        "Weight in the output of a linear regression on the features; the rest is the search's path. "
        f"By default {LEARNED_REGRESSION} for gmem and the codebook on learned features, else 0.",
        per_channel=True,
        rebuild=False,
        grid=(0, 0.5, 0.7, 0.85),
        ge=0,
        le=1,
    )


class CMemOptions(StoreOptions):
    presets: ClassVar = {"paper": {"features": "mf-plp", "window": 90, "beam": 10_000}}

    window: int = _declare_window_option(30, (10, 30, 90))
    beam: int | None = option(
        None,
        f"Nodes of each channel that survive a frame. By default {LEARNED_BEAM} for gmem on learned features, "
        f"else {DEFAULT_BEAM}.",
        rebuild=False,
        ge=1,
        le=MAX_BEAM,
    )
    target_interval: float | None = _declare_interval_option((0.125, 0.25, 0.5))
    time_warp: bool = option(False, "Whether a path may repeat or skip a frame inside an episode.", rebuild=False)


class GMemOptions(CMemOptions):
    presets: ClassVar = {"paper": {**CMemOptions.presets["paper"], "tolerances": "fixed"}}

    tolerances: Literal["scaled", "fixed"] = option(
        "scaled",
        "The defaults of δ and Δ: `scaled` ones shrink as classes grow, which bounds the edge count; "
        "`fixed` ones are wider, and give about the paper's edge count.",
    )
    target_interval: float | None = _declare_interval_option((0.06, 0.125, 0.25))
    episode_distance: float | None = option(
        None,
        "Δ: the maximum mean DTW distance in mm at which a path may switch episodes. By default from the data.",
        per_channel=True,
        grid=(0.15, 0.3, 0.6),
        grid_in_travel=True,
        ge=0,
    )


class CodebookOptions(StoreOptions):
    presets: ClassVar = {"paper": {"features": "mf-plp", "window": 150}}

    window: int = _declare_window_option(50, (10, 50, 150))
    beam: int = option(DEFAULT_BEAM, "Nearest entries that are kept each frame.", rebuild=False, ge=1, le=MAX_BEAM)
    continuity: float = option(
        3.0,
        "The cost of a step of one standard deviation, in units of acoustic distance.",
        per_channel=True,
        rebuild=False,
        grid=(1, 3, 10, 30),
        ge=0,
        le=1e6,
    )


class StoreMethod(Method):
    """Base class of the three methods: a `FrameStore`, searched for each channel."""

    version = 3
    # `rejoin`: the per-frame decay of the output's offset from a new best path.
    # `regression` and `beam`: the defaults of those options on articulatory features.
    # `guidance`: on those features, the cost of a node that is one standard deviation from the regression's estimate.
    # Without it, a path that is near in all the features together may be far off in its own channel.
    constants: ClassVar[dict[str, Any]] = {
        "rejoin": 0.65,
        "regression": LEARNED_REGRESSION,
        "beam": LEARNED_BEAM,
        "guidance": LEARNED_GUIDANCE,
    }
    extras: ClassVar = {"decoder": ("episode", "switched", "beam")}
    uses_labels = True
    lookahead = Lookahead(0, LIVE_LOOKAHEAD_FRAMES, ALL)

    def __init__(self, options: CMemOptions | CodebookOptions, parts: Parts, anatomy: Anatomy) -> None:
        super().__init__(options, parts, anatomy)
        self.store = FrameStore.from_parts(parts, len(self.channels))
        self.row_classes = self.store.expand_to_rows(self.store.classes)
        channel_options = [options.for_channel(channel) for channel in self.channels]
        self.half_widths = [settings.window // (2 * FRAME_MS) for settings in channel_options]
        share, guidance, beam = 0.0, 0.0, DEFAULT_BEAM
        if installed().features[options.features].articulatory:  # they use a short lookahead better than the search
            share, guidance, beam = (self.constants[name] for name in ("regression", "guidance", "beam"))
            self.lookahead = Lookahead(0, 0 if guidance else 1, ALL)
        self.beam = options.beam or beam
        self.unit_costs = COST_SCALE / np.maximum(anatomy.travel, 1e-3) ** 2
        shares = np.array(
            [share if settings.regression is None else settings.regression for settings in channel_options]
        )
        coefficients = np.zeros((len(self.store.centre) + 1, len(shares)))
        if guidance or shares.any():
            coefficients = self.store.fit_regression()
        self.regression = Regression(coefficients, shares, guidance * self.unit_costs)

    @classmethod
    def migrate(cls, stored: StoredStage) -> StoredStage:
        """Version 1 stored no constants, and had another name for the frames' features. Later ones had no guidance."""
        if stored.version > 1:
            return replace(stored, constants={**stored.constants, "guidance": 0})
        parts = {"features" if name == "sounds" else name: part for name, part in stored.parts.items()}
        constants = {"rejoin": 0.65, "regression": 0.0 if issubclass(cls, CMem) else 0.7, "beam": 1000}
        return replace(stored, parts=parts, constants=constants)

    def create_search(self) -> "SearchKernel":
        raise NotImplementedError

    def open(self, request: Request) -> Stream[Array]:
        from .decoder import FixedLagDecoder

        decay, search = self.constants["rejoin"], self.create_search()
        return FixedLagDecoder(self.store, self.half_widths, self.beam, decay, search, self.regression, request)


class GMem(StoreMethod):
    """Generative episodic memory: a beam search over stored episodes, which may switch between similar ones."""

    name = "gmem"
    version = 4
    Options: ClassVar[type[MethodOptions]] = GMemOptions

    @classmethod
    def migrate(cls, stored: StoredStage) -> StoredStage:
        """Version 2 stored the graph uncompressed."""
        from .graph import ChannelGraphs

        if stored.version != 2:
            return super().migrate(stored)
        store = FrameStore.from_parts(stored.parts, len(stored.parts["positions"]))
        graphs = ChannelGraphs(*(stored.parts[name] for name in ("table", "targets", "entries", "entry_counts")))
        return replace(stored, parts=store.to_parts() | graphs.to_parts(store))

    @staticmethod
    def get_relative_tolerances(store: FrameStore, options: CMemOptions) -> tuple[float, float]:
        """Return the default δ and Δ in standard deviations."""
        if isinstance(options, GMemOptions) and options.tolerances == "fixed":
            return PAPER_TOLERANCES
        class_size = np.bincount(store.classes)[store.classes].mean()
        is_guided = installed().features[options.features].articulatory
        scale = min(np.sqrt((GUIDED_CLASS_SIZE if is_guided else REFERENCE_CLASS_SIZE) / class_size), 1)
        return 0.125 * scale, 0.3 * scale

    @classmethod
    def build(cls, training: Training, options: CMemOptions) -> Parts:
        from .graph import ChannelGraphs, build_graph

        store = build_store(training, options.episodes)
        default_tolerances = np.outer(training.anatomy.travel, cls.get_relative_tolerances(store, options))

        def build_channel_graph(channel: int) -> ChannelGraphs:
            settings = options.for_channel(training.channels[channel])
            overrides = (settings.target_interval, getattr(settings, "episode_distance", None))
            defaults = default_tolerances[channel]
            interval, distance = (default if value is None else value for value, default in zip(overrides, defaults))
            graph = build_graph(store, channel, interval, distance)
            if not graph.entry_counts[0]:
                raise SagittalError(f"{training.channels[channel]} has a gap in every episode; leave that sensor out")
            return graph

        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            futures = [pool.submit(build_channel_graph, channel) for channel in range(len(training.channels))]
            try:
                graphs = [
                    futures.pop(0).result() for _ in training.progress(range(len(futures)), "Building the graphs")
                ]
            finally:
                pool.shutdown(cancel_futures=True)
        return store.to_parts() | ChannelGraphs.concatenate_channels(graphs).to_parts(store)

    def __init__(self, options: CMemOptions, parts: Parts, anatomy: Anatomy) -> None:
        from .graph import ChannelGraphs

        super().__init__(options, parts, anatomy)
        self.graphs = ChannelGraphs.from_parts(parts, self.store)
        if options.time_warp:
            self.graphs = self.graphs.add_time_warping(self.store)

    def create_search(self) -> "SearchKernel":
        from . import viterbi
        from .decoder import SearchKernel

        graphs = self.graphs
        arrays = (graphs.table, graphs.targets, graphs.entries, graphs.entry_counts, self.row_classes)
        arrivals = viterbi.ArrivalBuffers.allocate(len(self.row_classes), len(self.store.starts))
        return SearchKernel(viterbi.advance_beam, (*arrays, self.beam, arrivals), episodic=True)


class CMem(GMem):
    """Concatenative episodic memory: whole stored episodes, end to end."""

    name = "cmem"
    Options = CMemOptions
    # No regression by default, so that the output consists only of measured trajectories.
    constants = GMem.constants | {"regression": 0.0, "beam": DEFAULT_BEAM}

    @staticmethod
    def get_relative_tolerances(store: FrameStore, options: CMemOptions) -> tuple[float, float]:
        """δ is wide and fixed, because episode boundaries are the only place where a path can correct itself."""
        return PAPER_TOLERANCES[0], 0.0


class Codebook(StoreMethod):
    """The nearest stored frames, joined by dynamic programming with a cost for each step."""

    name = "codebook"
    Options = CodebookOptions
    options: CodebookOptions

    @classmethod
    def build(cls, training: Training, options: CodebookOptions) -> Parts:
        return build_store(training, options.episodes).to_parts()

    def __init__(self, options: CodebookOptions, parts: Parts, anatomy: Anatomy) -> None:
        super().__init__(options, parts, anatomy)
        is_measured = np.isfinite(self.store.positions[:, self.row_classes >= 0])
        if not is_measured.any(axis=1).all():
            raise ValueError("the stored `positions` have a channel without any finite value")
        self.has_gaps = np.asarray(~is_measured.all(axis=1))
        self.sorted_rows = np.argsort(self.store.positions, kind="stable").astype(np.uint32)
        self.ranks = np.argsort(self.sorted_rows).astype(np.uint32)

    def create_search(self) -> "SearchKernel":
        from . import lattice
        from .decoder import SearchKernel

        continuity = np.array([self.options.for_channel(channel).continuity for channel in self.channels])
        weights = continuity * self.unit_costs
        arrays = (self.store.positions, self.sorted_rows, self.ranks, self.has_gaps, weights, self.row_classes)
        return SearchKernel(lattice.advance_lattice, (*arrays, self.beam), episodic=False)
