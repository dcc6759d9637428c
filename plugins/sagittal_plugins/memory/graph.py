"""Each channel's graph: Algorithm 1 for edges inside episodes, and the target interval for edges between them."""

from dataclasses import dataclass, replace

import numpy as np

from sagittal import Array, Parts

from ..kernels import kernel
from .edge_codec import decode_edges, encode_edges, group_by_class
from .store import FrameStore

FIRST_EDGE, EXIT_FROM, EXIT_TO = range(3)


@dataclass(frozen=True)
class ChannelGraphs:
    """Every channel's graph. Edges between episodes are ranges of `entries`, and are not stored one by one."""

    table: Array
    """(channels, rows + 1, 3): where a node's edges begin in `targets`, and its range of `entries`."""
    targets: Array
    entries: Array
    """(channels, episodes): the first rows of the channel's usable episodes, by position; then padding."""
    entry_counts: Array

    @classmethod
    def from_parts(cls, parts: Parts, store: FrameStore) -> "ChannelGraphs":
        """Decode and validate `parts`, because the kernels do not check their indices."""
        exits, entries, counts = (np.ascontiguousarray(parts[name]) for name in ("exits", "entries", "entry_counts"))
        channel_count, episode_count = len(store.positions), len(store.starts)
        is_valid = (
            exits.dtype == entries.dtype == counts.dtype == np.uint32
            and (exits.shape, counts.shape) == ((channel_count, episode_count, 2), (channel_count,))
            and entries.shape == (channel_count, episode_count)
            and entries.max() < store.row_count
            and np.all(exits <= counts[:, None, None])
            and np.all((counts > 0) & (counts <= episode_count))
        )
        if not is_valid:
            raise ValueError(
                f"the stored graph is inconsistent with {episode_count} episodes of {channel_count} channels"
            )
        offsets, targets = decode_edges(store, parts["partners"], parts["steps"])
        table = np.zeros((*offsets.shape, 3), np.uint32)
        table[..., FIRST_EDGE] = offsets
        table[:, store.stops - 1, EXIT_FROM:] = exits
        return cls(table, targets, entries, counts)

    def to_parts(self, store: FrameStore) -> Parts:
        """Compress the graph. Its indices are checked first, because a migration reads it from a file."""
        offsets = self.table[..., FIRST_EDGE]
        is_valid = (
            self.table.dtype == self.targets.dtype == np.uint32
            and (self.table.shape, self.targets.ndim) == ((len(store.positions), store.row_count + 1, 3), 1)
            and self.targets.max(initial=0) < store.row_count
            and offsets.max() <= len(self.targets)
        )
        if not is_valid:
            raise ValueError(f"the stored graph is inconsistent with {store.row_count} rows")
        partners, steps = encode_edges(store, offsets, self.targets)
        exits = self.table[:, store.stops - 1, EXIT_FROM:]
        return {
            "partners": partners,
            "steps": steps,
            "exits": exits,
            "entries": self.entries,
            "entry_counts": self.entry_counts,
        }

    @classmethod
    def concatenate_channels(cls, graphs: list["ChannelGraphs"]) -> "ChannelGraphs":
        """Concatenate single-channel `graphs`, emptying the list so that the edges are never in memory twice."""
        sizes = [len(graph.targets) for graph in graphs]
        table, entries, counts = (
            np.concatenate([getattr(graph, name) for graph in graphs]) for name in ("table", "entries", "entry_counts")
        )
        targets = np.empty(sum(sizes), np.uint32)
        for channel, offset in enumerate(np.cumsum([0, *sizes[:-1]]).tolist()):
            table[channel, :, FIRST_EDGE] += offset
            targets[offset : offset + sizes[channel]] = graphs.pop(0).targets
        return cls(table, targets, entries, counts)

    def add_time_warping(self, store: FrameStore) -> "ChannelGraphs":
        """Return a copy with edges that repeat a frame or skip one, inside each episode."""
        episodes = store.expand_to_rows(np.arange(len(store.starts)))
        rows = np.flatnonzero(episodes >= 0)
        candidates = np.column_stack([rows, rows + 2])
        is_inside = episodes[candidates] == episodes[rows, None]
        sources, table = np.repeat(rows, is_inside.sum(axis=1)), self.table.copy()
        indices = table[:, sources, FIRST_EDGE].ravel().astype(np.int64)
        targets = np.insert(self.targets, indices, np.tile(candidates[is_inside], len(table)))
        inserted_counts = np.searchsorted(sources, np.arange(store.row_count + 1))
        table[..., FIRST_EDGE] += (np.arange(len(table))[:, None] * len(sources) + inserted_counts).astype(np.uint32)
        return replace(self, table=table, targets=targets)

    def count_edges(self) -> int:
        return len(self.targets) + int((self.table[..., EXIT_TO] - self.table[..., EXIT_FROM]).sum(dtype=np.int64))


def build_graph(store: FrameStore, channel: int, target_interval: float, episode_distance: float) -> ChannelGraphs:
    """Build the graph of `channel` for δ = `target_interval` and Δ = `episode_distance`, without episodes with gaps."""
    positions = store.positions[channel].astype(np.float64)
    missing_counts = np.concatenate([[0], np.cumsum(np.isnan(positions))])
    is_usable = missing_counts[store.starts] == missing_counts[store.stops]
    starts, stops, classes = store.starts[is_usable], store.stops[is_usable], store.classes[is_usable]
    class_order, class_spans = group_by_class(classes)
    counts, targets = _find_inner_edges(
        positions, starts, stops, class_order, class_spans, target_interval, episode_distance
    )

    entries = starts[np.argsort(positions[starts], kind="stable")]
    next_starts = stops[np.isin(stops, store.starts) & np.isfinite(positions[stops])]
    table = np.zeros((len(positions) + 1, 3), np.uint32)
    table[1:, FIRST_EDGE] = np.cumsum(counts)
    table[next_starts - 1, EXIT_FROM] = np.searchsorted(
        positions[entries], positions[next_starts] - target_interval, "left"
    )
    table[next_starts - 1, EXIT_TO] = np.searchsorted(
        positions[entries], positions[next_starts] + target_interval, "right"
    )
    padded_entries = np.pad(entries, (0, len(is_usable) - len(entries))).astype(np.uint32)
    return ChannelGraphs(table[None], targets, padded_entries[None], np.array([len(entries)], np.uint32))


@kernel
def _find_inner_edges(
    positions: Array,
    starts: Array,
    stops: Array,
    class_order: Array,
    class_spans: Array,
    interval: float,
    distance: float,
) -> tuple[Array, Array]:
    """Algorithm 1: x[i] → y[path[i + 1]] if D(x, y) <= distance len(x) and |y[path[i + 1]] - x[i + 1]| <= interval.

    Shapes: positions (rows,); starts, stops and class_order (episodes,); class_spans (episodes, 2), the slice of
    class_order that holds each episode's class. Returns the edge counts (rows,) and the targets (edges,).
    """
    counts = np.zeros(len(positions), np.int64)
    targets, edge_count = np.empty(len(positions), np.uint32), 0
    minima, maxima = np.empty(len(starts)), np.empty(len(starts))
    for episode in range(len(starts)):
        x = positions[starts[episode] : stops[episode]]
        minima[episode], maxima[episode] = x.min(), x.max()
    for episode in range(len(starts)):
        start, stop = starts[episode], stops[episode]
        x = positions[start:stop]
        episode_targets = np.empty((len(x), class_spans[episode, 1] - class_spans[episode, 0]), np.uint32)
        costs, path = np.empty((2, len(x), 2 * len(x) + 1)), np.empty(len(x), np.int64)
        for other in class_order[class_spans[episode, 0] : class_spans[episode, 1]]:
            # This lower bound on D rejects most pairs: the ends are aligned, and the rest lies within y's range.
            bound = abs(x[0] - positions[starts[other]])
            for i in range(1, len(x) - 1):
                bound += max(x[i] - maxima[other], minima[other] - x[i], 0.0)
            if bound + abs(x[-1] - positions[stops[other] - 1]) * (len(x) > 1) > distance * len(x):
                continue
            y = positions[starts[other] : stops[other]]
            if other == episode:
                path[:] = np.arange(len(x))
            elif not align_episodes(x, y, distance * len(x), costs, path):
                continue
            for i in range(len(x) - 1):
                if abs(y[path[i + 1]] - x[i + 1]) <= interval:
                    episode_targets[i, counts[start + i]] = starts[other] + path[i + 1]
                    counts[start + i] += 1
        required_size = edge_count + counts[start:stop].sum()
        if required_size > len(targets):
            targets = np.concatenate((targets[:edge_count], np.empty(required_size, np.uint32)))
        for i in range(len(x)):
            targets[edge_count : edge_count + counts[start + i]] = episode_targets[i, : counts[start + i]]
            edge_count += counts[start + i]
    return counts, targets[:edge_count].copy()


@kernel
def align_episodes(x: Array, y: Array, limit: float, costs: Array, path: Array) -> bool:
    """Itakura's DTW. Return whether D = min Σ |x[i] - y[path[i]]| <= `limit`, and if so fill `path`.

    Each step of x takes 0, 1 or 2 steps of y, never 0 twice in a row. Shapes: x and path (K,), y (N,). `costs` is
    scratch of (2, K, 2 K + 1): the minimum sums that end in a move and in a stay, with y's index shifted by 2.
    """
    if len(y) >= 2 * len(x) or len(x) > 2 * len(y) or abs(x[0] - y[0]) > limit:
        return False
    moved, stayed = costs[0], costs[1]
    moved[0, : len(y) + 2] = stayed[0, : len(y) + 2] = np.inf
    moved[0, 2] = abs(x[0] - y[0])
    for i in range(1, len(x)):
        moved[i, :2] = stayed[i, :2] = row_minimum = np.inf
        for j in range(2, len(y) + 2):
            local_cost = abs(x[i] - y[j - 2])
            previous_cost = min(moved[i - 1, j - 1], stayed[i - 1, j - 1], moved[i - 1, j - 2], stayed[i - 1, j - 2])
            moved[i, j], stayed[i, j] = previous_cost + local_cost, moved[i - 1, j] + local_cost
            row_minimum = min(row_minimum, moved[i, j], stayed[i, j])
        if row_minimum > limit:
            return False
    j, must_move = len(y) + 1, False
    if not min(moved[-1, j], stayed[-1, j]) <= min(limit, 1e300):
        return False
    for i in range(len(x) - 1, 0, -1):
        path[i] = j - 2
        must_move = not must_move and stayed[i, j] < moved[i, j]
        if not must_move:
            single_step_cost = min(moved[i - 1, j - 1], stayed[i - 1, j - 1])
            j -= 1 if single_step_cost <= min(moved[i - 1, j - 2], stayed[i - 1, j - 2]) else 2
    path[0] = 0
    return True
