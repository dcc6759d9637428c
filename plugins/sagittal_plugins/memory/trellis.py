"""Beam pruning and traceback, which the memories' search and the codebook's share."""

from typing import NamedTuple

import numpy as np

from sagittal import Array

from ..kernels import kernel
from .distance import MAX_LOCAL_COST

BEAM_SLACK = 1.08
UNREACHABLE = 1 << 30


class Trellis(NamedTuple):
    """A ring buffer of each channel's survivors. Step t is in slot t % slots."""

    nodes: Array
    """(slots, channels, capacity): each survivor's row"""
    parents: Array
    """(slots, channels, capacity): the parent's index among the survivors of the previous step"""
    costs: Array
    """(channels, capacity): the path costs of the newest survivors, minus their minimum"""
    counts: Array
    """(channels,): the number of newest survivors"""
    best_path: Array
    """(channels, slots): the survivor indices of the best path at the last traceback"""
    offsets: Array
    """(channels,): the output minus the position on that path, in mm"""

    @classmethod
    def allocate(cls, lag: int, channel_count: int, beam: int, row_count: int) -> "Trellis":
        shape = (lag + 2, channel_count, min(int(beam * BEAM_SLACK) + 1, row_count))
        return cls(
            np.empty(shape, np.uint32),
            np.empty(shape, np.uint16),
            np.zeros(shape[1:], np.int32),
            np.zeros(channel_count, np.int64),
            np.zeros((channel_count, lag + 2), np.int64),
            np.zeros(channel_count),
        )


class PositionGuide(NamedTuple):
    """Draws each channel's path toward an estimate of its position in the current frame."""

    estimates: Array
    """(channels,) in mm"""
    weights: Array
    """(channels,): the cost of 1 mm²"""
    positions: Array
    """(channels, rows)"""


@kernel
def add_position_costs(guide: PositionGuide, channel: int, rows: Array, costs: Array) -> None:
    """costs[k] += weight (positions[rows[k]] - estimate)² for `channel`. Shapes: rows (n,), costs (at least n,)."""
    weight, estimate, positions = guide.weights[channel], guide.estimates[channel], guide.positions[channel]
    if weight:
        for index in range(len(rows)):
            cost = weight * (positions[rows[index]] - estimate) ** 2
            costs[index] = min(costs[index] + (cost if cost < MAX_LOCAL_COST else MAX_LOCAL_COST), UNREACHABLE)


@kernel
def select_lowest(costs: Array, beam: int, selected: Array) -> int:
    """Write the ascending indices of at least the `beam` lowest reachable `costs` to `selected`; return their count.

    selected = {i : costs[i] <= threshold}. Searching for the threshold takes a few vectorised counts, far less than a
    sort. If ties exceed the capacity, the lowest indices win. Shapes: costs (n,), selected (capacity + 1,).
    """
    capacity = len(selected) - 1
    low, high, reachable_count = np.int32(UNREACHABLE), np.int32(0), np.int32(0)
    for index in range(len(costs)):
        cost = costs[index]
        low, high = min(low, cost), max(high, cost if cost < UNREACHABLE else np.int32(0))
        reachable_count = np.int32(reachable_count + np.int32(cost < UNREACHABLE))
    count_below, count_within = np.int32(0), reachable_count  # of costs < low, and <= high
    while count_within > capacity and low < high:
        # The number of costs below a threshold grows about quadratically with the threshold.
        root_below = np.sqrt(count_below)
        fraction = (np.sqrt(0.5 * (beam + capacity)) - root_below) / (np.sqrt(count_within) - root_below)
        threshold = np.int32(low + int(min(max(fraction, 0.15), 0.85) * (high - low)))
        count = np.int32(0)
        for index in range(len(costs)):
            count = np.int32(count + np.int32(costs[index] <= threshold))
        if count < beam:
            low, count_below = np.int32(threshold + 1), count
        else:
            high, count_within = threshold, count
    marks = np.zeros((len(costs) + 7) // 8 * 8, np.uint8)
    for index in range(len(costs)):
        marks[index] = costs[index] <= high
    if count_within > capacity:
        marks[np.flatnonzero(costs == high)[capacity - count_below :]] = 0
    return find_marked(marks, selected)


@kernel
def find_marked(marks: Array, indices: Array) -> int:
    """indices[:count] = flatnonzero(marks); return count. Scans eight sparse marks at a time, without branches.

    Shapes: marks (8 n,) of 0 or 1 as uint8, indices (at least count + 1,).
    """
    words = marks.view(np.uint64)
    nonzero_words, word_count = np.empty(len(words) + 1, np.uint32), np.uint64(0)
    for word in range(len(words)):
        nonzero_words[word_count] = word
        word_count += np.uint64(words[word] != 0)
    index_count = np.uint64(0)
    for word in nonzero_words[:word_count]:
        for offset in range(8):
            index = np.uint64(8 * word + offset)
            indices[index_count] = index
            index_count += np.uint64(marks[index])
    return int(np.int64(index_count))


@kernel
def trace_back(
    trellis: Trellis,
    step: int,
    first_frame: int,
    is_final_row: Array,
    positions: Array,
    decay: float,
    values: Array,
    rows: Array,
) -> None:
    """Trace each channel's best path back from `step`, and output it from `first_frame` on.

    values[t] = positions[rows[t]] + offset[t], with offset[t] = decay × offset[t - 1]. When the best path changes,
    the jump at the last output frame is added to the offset, so the output stays continuous. The path ends where
    `is_final_row` holds, if any survivor does.
    Shapes: is_final_row (rows,) or (0,), positions (channels, rows), values and rows (frames, channels).
    """
    nodes, parents, slot_count = trellis.nodes, trellis.parents, trellis.best_path.shape[1]
    for channel in range(len(positions)):
        best_path, channel_positions, costs = trellis.best_path[channel], positions[channel], trellis.costs[channel]
        survivor = np.argmin(costs[: trellis.counts[channel]])
        if len(is_final_row):
            is_unfinished = ~is_final_row[nodes[step % slot_count, channel, : trellis.counts[channel]]]
            survivor = np.argmin(costs[: len(is_unfinished)] + is_unfinished * 2 * UNREACHABLE)
        for t in range(step, max(first_frame - 1, 0) - 1, -1):
            if first_frame and t < step and best_path[t % slot_count] == survivor:
                break
            if t < first_frame:
                old_row = nodes[t % slot_count, channel, best_path[t % slot_count]]
                new_row = nodes[t % slot_count, channel, survivor]
                trellis.offsets[channel] += channel_positions[old_row] - channel_positions[new_row]
            best_path[t % slot_count] = survivor
            survivor = parents[t % slot_count, channel, survivor]
        for frame in range(len(values)):
            slot = (first_frame + frame) % slot_count
            rows[frame, channel] = nodes[slot, channel, best_path[slot]]
            trellis.offsets[channel] *= decay
            values[frame, channel] = channel_positions[rows[frame, channel]] + trellis.offsets[channel]
