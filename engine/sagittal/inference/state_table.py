"""The state of many streams in shared arrays, with one row per stream."""

import numpy as np

from ..core.constants import Array
from ..plugin.stream import State


class StateTable:
    """Stores a `State` for each stream ID, which is its row index.

    The most recently stored rows are cached, and written to the arrays only when other streams are accessed. The state
    of a single stream, or of streams that are always pushed together, is therefore never copied.
    """

    def __init__(self) -> None:
        self._arrays: State = {}
        self._cached_ids: list[int] = []
        self._cached_state: State = {}
        self._indexed_ids: list[int] = []
        self._indices = np.empty(0, int)

    def load(self, stream_ids: list[int]) -> State:
        """Return the state of `stream_ids`, in that order. The caller must not modify it."""
        if stream_ids == self._cached_ids:
            return self._cached_state
        self._write_back()
        return _take_rows(self._arrays, self._get_indices(stream_ids))

    def store(self, stream_ids: list[int], state: State) -> None:
        """Replace the state of `stream_ids`."""
        if stream_ids != self._cached_ids:
            self._write_back()
        self._cached_ids = stream_ids
        self._cached_state = state

    def _write_back(self) -> None:
        if self._cached_state:
            indices = self._get_indices(self._cached_ids)
            _put_rows(self._arrays, indices, int(indices.max()) + 1, self._cached_state)
        self._cached_ids = []
        self._cached_state = {}

    def _get_indices(self, stream_ids: list[int]) -> Array:
        if stream_ids is not self._indexed_ids:
            self._indexed_ids = stream_ids
            self._indices = np.array(stream_ids, int)
        return self._indices


def _take_rows(arrays: State, indices: Array) -> State:
    return {
        name: _take_rows(array, indices) if isinstance(array, dict) else array.take(indices, axis=0)
        for name, array in arrays.items()
    }


def _put_rows(arrays: State, indices: Array, min_row_count: int, state: State) -> None:
    """Write `state` to rows `indices` of `arrays`, reallocating any array that is too short or of too narrow a type."""
    for name, rows in state.items():
        if isinstance(rows, dict):
            _put_rows(arrays.setdefault(name, {}), indices, min_row_count, rows)
            continue
        array = arrays[name] if name in arrays else rows[:0]
        # A string may get longer, and an integer may become a float.
        dtype = array.dtype if array.dtype == rows.dtype else np.result_type(array, rows)
        if len(array) < min_row_count or array.dtype != dtype:
            arrays[name] = np.zeros((max(2 * min_row_count, len(array)), *rows.shape[1:]), dtype)
            arrays[name][: len(array)] = array
        arrays[name][indices] = rows
