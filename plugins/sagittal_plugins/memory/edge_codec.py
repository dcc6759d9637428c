"""Lossless compression of the edges inside episodes, from 32 bits each to about 4.

All edges from an episode x to a partner y follow one DTW path. So for each channel and each x, two byte streams hold:

- `partners`: the increments of each partner's index among the episodes of x's class, then 0;
- `steps`: for each partner and each frame of x but the last, 0 for no edge, or 1 + the increment of the target row.

A byte of 255 is added to the next one.
"""

import zlib

import numpy as np

from sagittal import Array, most_unpacked

from ..kernels import kernel
from .store import FrameStore

ESCAPE = 255


def encode_edges(store: FrameStore, offsets: Array, targets: Array) -> tuple[bytes, bytes]:
    """Return `partners` and `steps` for the edges row → targets[offsets[channel, row] : offsets[channel, row + 1]]."""
    class_order, class_spans = group_by_class(store.classes)
    row_ranks = store.expand_to_rows(np.argsort(class_order))
    arguments = (offsets.astype(np.int64), targets, store.starts, store.stops, row_ranks, class_order, class_spans)
    sizes = _encode_streams(*arguments, np.empty(0, np.uint8), np.empty(0, np.uint8))
    partners, steps = (np.empty(size, np.uint8) for size in sizes)
    _encode_streams(*arguments, partners, steps)
    return _compress_stream(partners), _compress_stream(steps)


def decode_edges(store: FrameStore, partners: bytes, steps: bytes) -> tuple[Array, Array]:
    """Return the (channels, rows + 1) offsets and the (edges,) targets. Raise `ValueError` for invalid streams."""
    partner_stream, step_stream = [
        np.frombuffer(zlib.decompressobj().decompress(s, most_unpacked(len(s))), np.uint8) for s in (partners, steps)
    ]
    counts = np.zeros((len(store.positions), store.row_count + 1), np.uint32)
    targets = np.empty(np.count_nonzero(step_stream), np.uint32)  # each edge has at least one non-zero byte
    _decode_streams(
        partner_stream, step_stream, store.starts, store.stops, *group_by_class(store.classes), counts, targets
    )
    offsets = np.cumsum(counts, dtype=np.uint32).reshape(counts.shape) - counts
    return offsets, targets[: offsets[-1, -1]]


def group_by_class(classes: Array) -> tuple[Array, Array]:
    """Return the (episodes,) order that sorts `classes`, and each episode's class as an (episodes, 2) slice of it."""
    order = np.argsort(classes, kind="stable")
    return order, np.column_stack([np.searchsorted(classes[order], classes, side) for side in ("left", "right")])


def _compress_stream(stream: Array) -> bytes:
    compressor = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)  # the streams have few repeats to search for
    return compressor.compress(stream.data) + compressor.flush()


@kernel
def _encode_streams(
    offsets: Array,
    targets: Array,
    starts: Array,
    stops: Array,
    row_ranks: Array,
    class_order: Array,
    class_spans: Array,
    partners: Array,
    steps: Array,
) -> tuple[int, int]:
    """Fill `partners` and `steps` as far as they have room, and return the sizes that they need.

    Shapes: offsets (channels, rows + 1), row_ranks (rows,) with the index in class_order of each row's episode.
    """
    partner_size = step_size = 0
    for channel in range(len(offsets)):
        cursors, ends = offsets[channel, :-1].copy(), offsets[channel, 1:]
        for episode in range(len(starts)):
            previous_rank, end_rank = class_spans[episode, 0] - 1, class_spans[episode, 1]
            while True:
                rank = end_rank
                for row in range(starts[episode], stops[episode] - 1):
                    if cursors[row] < ends[row]:
                        rank = min(rank, row_ranks[targets[cursors[row]]])
                if rank == end_rank:
                    break
                partner_size = _write_value(partners, partner_size, rank - previous_rank - 1, 1)
                previous_rank, previous_target = rank, np.int64(starts[class_order[rank]])
                for row in range(starts[episode], stops[episode] - 1):
                    if cursors[row] < ends[row] and row_ranks[targets[cursors[row]]] == rank:
                        target = np.int64(targets[cursors[row]])
                        step_size = _write_value(steps, step_size, int(target - previous_target), 1)
                        previous_target = target
                        cursors[row] += 1
                    else:
                        step_size = _write_value(steps, step_size, 0, 0)
            partner_size = _write_value(partners, partner_size, 0, 0)
    return partner_size, step_size


@kernel
def _write_value(stream: Array, size: int, increment: int, bias: int) -> int:
    """Append `increment` + `bias` to stream[:size] if there is room, and return the new size."""
    if increment < 0:
        raise ValueError("the stored edges are out of order")
    value = increment + bias
    while True:
        if size < len(stream):
            stream[size] = min(value, ESCAPE)
        size += 1
        if value < ESCAPE:
            return size
        value -= ESCAPE


@kernel
def _decode_streams(
    partners: Array,
    steps: Array,
    starts: Array,
    stops: Array,
    class_order: Array,
    class_spans: Array,
    counts: Array,
    targets: Array,
) -> None:
    """Write the edges to `targets` in the order of their rows, and add each row's edge count to `counts`.

    Shapes: partners and steps (bytes,), counts (channels, rows + 1), targets (at least edges,).
    """
    partner_index = step_index = 0
    edge_count = np.int64(0)
    for channel in range(len(counts)):
        for episode in range(len(starts)):
            rank, end_rank = class_spans[episode, 0] - 1, class_spans[episode, 1]
            row_counts = counts[channel, starts[episode] : stops[episode] - 1]
            episode_targets = np.empty((len(row_counts), end_rank - rank), np.uint32)
            while True:
                increment, partner_index = _read_value(partners, partner_index)
                if not increment:
                    break
                rank += increment
                if rank >= end_rank:
                    raise ValueError("a stored edge leaves its episode's class")
                target = np.int64(starts[class_order[rank]])
                for row in range(np.uint64(len(row_counts))):
                    step = np.int64(steps[np.uint64(step_index)]) if step_index < len(steps) else ESCAPE
                    if step < ESCAPE:  # the common case, without a call
                        step_index += 1
                    else:
                        step, step_index = _read_value(steps, step_index)
                    is_edge = np.int64(step > 0)
                    target += step - is_edge
                    episode_targets[row, row_counts[row]] = target  # unconditional: a branch would be mispredicted
                    row_counts[row] += is_edge
                if target >= stops[class_order[rank]]:
                    raise ValueError("a stored edge points past the end of its episode")
            for frame in range(len(row_counts)):
                for index in range(np.uint64(row_counts[frame])):
                    targets[np.uint64(edge_count) + index] = episode_targets[frame, index]
                edge_count += np.int64(row_counts[frame])
    if partner_index > len(partners) or step_index > len(steps):
        raise ValueError("the stored edges are truncated")


@kernel
def _read_value(stream: Array, index: int) -> tuple[int, int]:
    """Return the value at stream[index], or 0 past the end, and the index of the next value."""
    value = 0
    while index < len(stream):
        value += stream[index]
        if stream[index] < ESCAPE:
            break
        index += 1
    return value, index + 1
