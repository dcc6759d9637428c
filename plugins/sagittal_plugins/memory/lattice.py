"""One step of the codebook's dynamic programming."""

import numpy as np

from sagittal import Array

from ..kernels import kernel
from .trellis import UNREACHABLE, PositionGuide, Trellis, add_position_costs, find_marked, select_lowest


@kernel
def advance_lattice(
    trellis: Trellis,
    step: int,
    local_costs: Array,
    window_indices: Array,
    phone: int,
    guide: PositionGuide,
    positions: Array,
    sorted_rows: Array,
    ranks: Array,
    has_gaps: Array,
    weights: Array,
    row_classes: Array,
    beam: int,
) -> None:
    """cost[t, j] = local_costs[j] + min over i of (cost[t - 1, i] + weight (y[j] - y[i])²), for the `beam` nearest j.

    The cost of `guide` is added after those are selected.
    Shapes: local_costs (windows, rows); positions, sorted_rows (the argsort of positions) and ranks (its inverse)
    (channels, rows); window_indices, has_gaps and weights (channels,); row_classes (rows,). Channels without gaps
    share the candidates of their window.
    """
    slot_count, _, capacity = trellis.nodes.shape
    selected, count, selected_window = np.empty(capacity + 1, np.uint32), 0, -1
    sorted_selection = np.empty_like(selected)
    for channel in np.argsort(window_indices, kind="mergesort"):
        window, channel_positions = window_indices[channel], positions[channel]
        if has_gaps[channel] or window != selected_window:
            count = _select_nearest(local_costs[window], channel_positions, row_classes, phone, beam, selected)
            count = count or _select_nearest(local_costs[window], channel_positions, row_classes, -1, beam, selected)
            selected_window = -1 if has_gaps[channel] else window
        nodes, parents = (
            trellis.nodes[step % slot_count, channel, :count],
            trellis.parents[step % slot_count, channel, :count],
        )
        _sort_by_rank(selected[:count], ranks[channel], sorted_rows[channel], sorted_selection)
        nodes[:] = sorted_selection[:count]
        costs = local_costs[window][nodes].astype(np.float64)
        add_position_costs(guide, channel, nodes, costs)
        if step:
            source_costs = trellis.costs[channel, : trellis.counts[channel]]
            source_positions = channel_positions[trellis.nodes[(step - 1) % slot_count, channel, : len(source_costs)]]
            _add_transition_costs(
                source_positions.astype(np.float64),
                source_costs,
                channel_positions[nodes],
                weights[channel],
                costs,
                parents,
            )
        trellis.costs[channel, :count] = np.minimum(np.rint(costs - costs.min()), UNREACHABLE - 1)
        trellis.counts[channel] = count


@kernel
def _select_nearest(
    local_costs: Array, positions: Array, row_classes: Array, phone: int, beam: int, selected: Array
) -> int:
    """Apply `select_lowest` to the measured nodes of class `phone` (any if -1). The inputs are (rows,)."""
    costs = np.empty_like(local_costs)
    for row in range(len(local_costs)):
        is_usable = (
            (positions[row] == positions[row]) & (row_classes[row] >= 0) & ((phone < 0) | (row_classes[row] == phone))
        )
        costs[row] = local_costs[row] if is_usable else UNREACHABLE
    return select_lowest(costs, beam, selected)


@kernel
def _sort_by_rank(rows: Array, ranks: Array, sorted_rows: Array, out: Array) -> None:
    """out[:n] = sorted_rows[sort(ranks[rows])], by a counting sort. Shapes: rows (n,), out (at least n + 1,)."""
    marks = np.zeros((len(ranks) + 7) // 8 * 8, np.uint8)
    for row in rows:
        marks[ranks[row]] = 1
    for index in range(find_marked(marks, out)):
        out[index] = sorted_rows[out[index]]


@kernel
def _add_transition_costs(
    sources: Array, source_costs: Array, targets: Array, weight: float, costs: Array, parents: Array
) -> None:
    """costs[j] += min over i of (source_costs[i] + weight (targets[j] - sources[i])²); parents[j] is that i.

    The lower envelope of the parabolas (Felzenszwalb and Huttenlocher) takes linear time.
    Shapes: sources and source_costs (m,); targets, costs and parents (n,). Both position arrays are ascending.
    """
    envelope, boundaries, top = np.zeros(len(sources), np.int64), np.full(len(sources) + 1, -np.inf), 0
    for i in range(1, len(sources)):
        crossing = -np.inf
        while top >= 0:
            last = envelope[top]
            slope, extra_cost = 2 * weight * (sources[i] - sources[last]), source_costs[i] - source_costs[last]
            if slope:
                crossing = (sources[i] + sources[last]) / 2 + extra_cost / slope
            else:  # one parabola lies below the other everywhere
                crossing = -np.inf if extra_cost < 0 else np.inf
            if crossing > boundaries[top]:
                break
            top -= 1
        if crossing < np.inf:
            top += 1
            envelope[top], boundaries[top] = i, crossing if top else -np.inf
    boundaries[top + 1], segment = np.inf, 0
    for j in range(len(targets)):
        while boundaries[segment + 1] < targets[j]:
            segment += 1
        parents[j] = envelope[segment]
        costs[j] += source_costs[parents[j]] + weight * (targets[j] - sources[parents[j]]) ** 2
