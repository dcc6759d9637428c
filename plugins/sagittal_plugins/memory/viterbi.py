"""One step of the beam search over the memories' graphs. Only the nodes that a survivor reaches are visited."""

from typing import NamedTuple

import numpy as np

from sagittal import Array

from ..kernels import count_trailing_zeros, kernel, popcount, prefetch
from .graph import EXIT_FROM, EXIT_TO, FIRST_EDGE
from .trellis import UNREACHABLE, PositionGuide, Trellis, add_position_costs, select_lowest

# An arrival at a node is the rank, by cost, of the survivor that it comes from. With 16 bits a row, all fit in cache.
NO_ARRIVAL = 0xFFFF
PARENT_BITS = 16
UNROLL_COUNT = 8
PREFETCH_DISTANCE, EDGES_PER_CACHE_LINE = 4, 16
SPARSE_ROWS_PER_SURVIVOR = 100  # below this, scanning all rows is faster than setting a bit for each edge


class ArrivalBuffers(NamedTuple):
    """Scratch buffers for one channel's step. Each step resets only the elements that it wrote."""

    by_row: Array
    """(rows,): the minimum arrival"""
    by_entry: Array
    """(episodes,): the same for the edges between episodes, in the order of the graph's `entries`"""
    reached: Array
    """(rows / 64,): a bit for each row that has an arrival"""

    @classmethod
    def allocate(cls, row_count: int, episode_count: int) -> "ArrivalBuffers":
        word_count = row_count // 64 + 1
        return cls(
            np.full(64 * word_count, NO_ARRIVAL, np.uint16),
            np.full(episode_count, NO_ARRIVAL, np.uint16),
            np.zeros(word_count, np.uint64),
        )


@kernel
def advance_beam(
    trellis: Trellis,
    step: int,
    local_costs: Array,
    window_indices: Array,
    phone: int,
    guide: PositionGuide,
    table: Array,
    targets: Array,
    entries: Array,
    entry_counts: Array,
    row_classes: Array,
    beam: int,
    arrivals: ArrivalBuffers,
) -> None:
    """cost[t, j] = local_costs[j] + guide cost + min over edges i → j of cost[t - 1, i], for the best `beam` j.

    If `phone` >= 0, only rows of that class are reachable. If no node is, the search restarts from every episode's
    first frame, and if that fails too, it ignores `phone`.
    Shapes: local_costs (windows, rows), window_indices (channels,), row_classes (rows,); see `ChannelGraphs`.
    """
    slot_count, channel_count, capacity = trellis.nodes.shape
    row_count = len(row_classes)
    rows, parents, costs = (
        np.empty(row_count + UNROLL_COUNT, np.uint32),
        np.empty(row_count, np.uint16),
        np.empty(row_count, np.int32),
    )
    selected = np.empty(capacity + 1, np.uint32)
    for channel in range(channel_count):
        keys = _sort_survivors(trellis.costs[channel, : trellis.counts[channel]])
        sources, entry_rows = trellis.nodes[(step - 1) % slot_count, channel], entries[channel, : entry_counts[channel]]
        channel_costs, survivor_count = local_costs[window_indices[channel]], 0
        for attempt in range(3):
            if attempt != 1:
                _relax_edges(sources, keys[: trellis.counts[channel]], table[channel], targets, entry_rows, arrivals)
            if attempt:
                _restart_paths(entry_rows, arrivals)
            reached_count = _collect_arrivals(arrivals, keys, channel_costs, rows, parents, costs)
            add_position_costs(guide, channel, rows[:reached_count], costs)
            if phone >= 0 and attempt < 2:
                for index in range(reached_count):
                    costs[index] = costs[index] if row_classes[rows[index]] == phone else UNREACHABLE
            survivor_count = select_lowest(costs[:reached_count], beam, selected)
            if survivor_count:
                break
        new_nodes, new_parents = trellis.nodes[step % slot_count, channel], trellis.parents[step % slot_count, channel]
        new_costs = trellis.costs[channel, :survivor_count]
        for survivor in range(survivor_count):
            index = selected[survivor]
            new_nodes[survivor], new_parents[survivor], new_costs[survivor] = rows[index], parents[index], costs[index]
        new_costs -= new_costs.min()
        trellis.counts[channel] = survivor_count


@kernel
def _sort_survivors(costs: Array) -> Array:
    """Return sort(costs[i] << PARENT_BITS | i) by radix sort, for (survivors,) `costs` >= 0. With none, return [0]."""
    keys, buffer = np.zeros((2, max(len(costs), 1)), np.int64)
    max_key, shift = 0, PARENT_BITS
    for survivor in range(len(costs)):
        keys[survivor] = np.int64(costs[survivor]) << PARENT_BITS | survivor
        max_key = max(max_key, keys[survivor])
    digit_bits = 5 if len(costs) < 256 else 8
    mask, offsets = (1 << digit_bits) - 1, np.empty(1 << digit_bits, np.uint32)
    while max_key >> shift:
        offsets[:] = 0
        for key in keys:
            offsets[np.uint64(key >> shift & mask)] += 1
        total = 0
        for digit in range(len(offsets)):
            offsets[digit], total = total, total + offsets[digit]
        for key in keys:
            buffer[offsets[np.uint64(key >> shift & mask)]] = key
            offsets[np.uint64(key >> shift & mask)] += 1
        keys, buffer, shift = buffer, keys, shift + digit_bits
    return np.asarray(keys)


@kernel
def _relax_edges(
    sources: Array, keys: Array, table: Array, targets: Array, entry_rows: Array, arrivals: ArrivalBuffers
) -> None:
    """arrivals.by_row[j] = the lowest rank in `keys` of a survivor i with an edge sources[i] → j.

    The ranks are written in descending order, so an edge costs one store and no comparison.
    Shapes: sources (capacity,), keys (survivors,), table (rows + 1, 3), targets (edges,), entry_rows (episodes,).
    """
    by_row, by_entry, reached = arrivals
    spans = np.empty((len(keys), 4), np.uint32)
    for rank in range(len(keys)):  # a separate pass, so that the cache misses overlap
        node = sources[np.uint16(keys[rank])]
        spans[rank, 0], spans[rank, 1] = table[node, FIRST_EDGE], table[node + np.uint32(1), FIRST_EDGE]
        spans[rank, 2], spans[rank, 3] = table[node, EXIT_FROM], table[node, EXIT_TO]
    min_entry, max_entry = np.uint64(len(entry_rows)), np.uint64(0)
    is_sparse = len(keys) * SPARSE_ROWS_PER_SURVIVOR < len(by_row)
    for rank in range(len(keys) - 1, -1, -1):
        upcoming = max(rank - PREFETCH_DISTANCE, 0)
        for edge in range(np.int64(spans[upcoming, 0]), np.int64(spans[upcoming, 1]), EDGES_PER_CACHE_LINE):
            prefetch(targets, edge)
        for edge in range(np.uint64(spans[rank, 0]), np.uint64(spans[rank, 1])):
            row = targets[edge]
            by_row[row] = rank
            if is_sparse:
                reached[_get_word_index(row)] |= _get_bit_mask(row)
        start, stop = np.uint64(spans[rank, 2]), np.uint64(spans[rank, 3])
        if start < stop:
            min_entry, max_entry = min(min_entry, start), max(max_entry, stop)
            for entry in range(start, stop):
                by_entry[entry] = rank
    if not is_sparse:
        _mark_reached(by_row, reached)
    for entry in range(min_entry, max_entry):
        if by_entry[entry] < NO_ARRIVAL:
            row = entry_rows[entry]
            by_row[row], by_entry[entry] = min(by_row[row], by_entry[entry]), NO_ARRIVAL
            reached[_get_word_index(row)] |= _get_bit_mask(row)


@kernel
def _mark_reached(by_row: Array, reached: Array) -> None:
    """Set bit j of `reached` (words,) to by_row[j] < NO_ARRIVAL, for `by_row` (64 words,)."""
    for word in range(len(reached)):
        bits = np.uint64(0)
        for bit in range(64):
            bits |= np.uint64(by_row[np.uint64(64 * word + bit)] < NO_ARRIVAL) << np.uint64(bit)
        reached[word] = bits


@kernel
def _restart_paths(entry_rows: Array, arrivals: ArrivalBuffers) -> None:
    """Add an arrival from the best survivor, whose cost is 0, at each of the (episodes,) `entry_rows`."""
    for row in entry_rows:
        arrivals.by_row[row] = 0
        arrivals.reached[_get_word_index(row)] |= _get_bit_mask(row)


@kernel
def _get_word_index(row: np.uint32) -> np.uint32:
    return row >> np.uint32(6)


@kernel
def _get_bit_mask(row: np.uint32) -> np.uint64:
    return np.uint64(1) << (row & np.uint32(63))


@kernel
def _collect_arrivals(
    arrivals: ArrivalBuffers, keys: Array, local_costs: Array, rows: Array, parents: Array, costs: Array
) -> int:
    """Move the arrivals to `rows` (ascending), `parents` and `costs`, reset `arrivals`, and return the count.

    costs[k] = (keys[by_row[rows[k]]] >> PARENT_BITS) + local_costs[rows[k]].
    Shapes: keys (survivors,); the others (rows,), plus UNROLL_COUNT for `rows`.
    """
    by_row, _, reached = arrivals
    count = np.uint64(0)
    for word in range(len(reached)):
        bits, reached[word] = reached[word], 0
        start, count = count, count + popcount(bits)
        while True:  # may write past `count`, because a variable trip count would be mispredicted
            for offset in range(UNROLL_COUNT):
                rows[start + np.uint64(offset)] = np.uint64(64 * word) + count_trailing_zeros(bits)
                bits &= bits - np.uint64(1)
            start += np.uint64(UNROLL_COUNT)
            if start >= count:
                break
    for index in range(count):
        row = rows[index]
        key = keys[by_row[row]]
        parents[index] = np.uint16(key)
        costs[index] = min((key >> PARENT_BITS) + local_costs[row], UNREACHABLE)
        by_row[row] = NO_ARRIVAL
    return int(np.int64(count))
