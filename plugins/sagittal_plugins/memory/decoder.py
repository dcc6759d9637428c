"""The stream of the memories and the codebook: a fixed-lag decoder."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sagittal import (
    FRAME_RATE,
    SILENCE,
    Array,
    Columns,
    Request,
    SagittalError,
    Stream,
    join_columns,
    match_phones,
    phones_by_frame,
)

from ..features.mel import multiply_rowwise
from ..post.phones import convert_phone_set
from .distance import WindowDistances
from .store import FrameStore, Regression
from .trellis import PositionGuide, Trellis, trace_back

NO_END_CONSTRAINT = np.empty(0, bool)
FILE_BLOCK_FRAMES, MAX_LIVE_LAG = 8, 100
MAX_LABELLED_FRAMES = 24 * 3600 * FRAME_RATE

log = logging.getLogger("sagittal")


class SearchKernel(NamedTuple):
    advance: Callable[..., None]
    """Called once a frame with (trellis, step, local_costs, window_indices, phone, guide, *arguments)."""
    arguments: tuple[object, ...]
    episodic: bool
    """Whether paths follow episodes, and so must end on an episode's last frame."""


class FixedLagDecoder(Stream[Array]):
    """`request.lookahead` goes to the acoustic windows first, and the remainder is the decision lag."""

    def __init__(
        self,
        store: FrameStore,
        half_widths: list[int],
        beam: int,
        decay: float,
        search: SearchKernel,
        regression: Regression,
        request: Request,
    ) -> None:
        self.regression = regression
        self.estimates = np.empty((0, len(half_widths)))  # the regression's, from the next output frame on
        self.store, self.search, self.beam, self.decay = store, search, beam, decay
        self.window_lookahead = min(max(half_widths), request.lookahead)
        self.lag = request.lookahead - self.window_lookahead
        block_size = FILE_BLOCK_FRAMES if self.lag > MAX_LIVE_LAG else 1  # a live stream's buffers stay small
        self.distances = WindowDistances(store, half_widths, self.window_lookahead, not search.episodic, block_size)
        self.trellis = Trellis.allocate(self.lag, len(half_widths), beam, store.row_count)
        self.is_final_row = store.is_episode_end if search.episodic else NO_END_CONSTRAINT
        self.phones = _get_phone_classes(store, request)
        self.row_episodes = store.expand_to_rows(np.arange(len(store.starts))) if "decoder" in request.extras else None
        self.step_count = self.output_count = 0
        self.last_frame = np.empty(0)
        self.last_rows = np.full((1, len(half_widths)), -1)

    def push(self, frames: Array) -> Columns:
        self.last_frame = frames[-1]
        coefficients = self.regression.coefficients
        estimates = multiply_rowwise(frames, coefficients[:-1]) + coefficients[-1]
        self.estimates = np.concatenate([self.estimates, estimates])
        outputs = []
        for costs in self.distances.iter_costs(frames):
            self._advance_search(costs)
            if self.step_count > self.lag:
                outputs.append(self._emit_frames(1, NO_END_CONSTRAINT))
        return join_columns(outputs)

    def flush(self) -> Columns:
        # The last step is emitted with all remaining frames, because only then does the end constraint apply.
        padding_count = self.window_lookahead - 1
        output = self.push(np.tile(self.last_frame, (padding_count, 1))) if padding_count > 0 else {}
        if self.window_lookahead:
            self._advance_search(next(self.distances.iter_costs(self.last_frame[None])))
        return join_columns([output, self._emit_frames(self.step_count - self.output_count, self.is_final_row)])

    def _advance_search(self, costs: Array) -> None:
        phone = int(self.phones[self.step_count]) if self.step_count < len(self.phones) else -1
        estimates, window_indices = self.estimates[self.step_count - self.output_count], self.distances.window_indices
        guide = PositionGuide(estimates, self.regression.guide_weights, self.store.positions)
        self.search.advance(self.trellis, self.step_count, costs, window_indices, phone, guide, *self.search.arguments)
        self.step_count += 1

    def _emit_frames(self, frame_count: int, is_final_row: Array) -> Columns:
        shape = (frame_count, len(self.trellis.counts))
        values, rows = np.empty(shape, np.float32), np.empty(shape, np.int64)
        step, positions = self.step_count - 1, self.store.positions
        trace_back(self.trellis, step, self.output_count, is_final_row, positions, self.decay, values, rows)
        values += self.regression.shares * (self.estimates[:frame_count] - values)
        self.estimates = self.estimates[frame_count:]
        self.output_count += frame_count
        if self.row_episodes is None:
            return {"values": values}
        switched = np.diff(rows, axis=0, prepend=self.last_rows) != 1
        self.last_rows = rows[-1:]
        occupancy = np.tile(np.minimum(self.trellis.counts / self.beam, 1), (frame_count, 1))
        return {"values": values, "episode": self.row_episodes[rows], "switched": switched, "beam": occupancy}


def _get_phone_classes(store: FrameStore, request: Request) -> Array:
    """Return the class of each frame of `request.labels`. -1 is unconstrained, as for a phone that is not stored."""
    if request.labels is None or not len(store.phones):
        return np.empty(0, int)
    frame_count = int(max((label.end for label in request.labels), default=0) * FRAME_RATE) + 1
    frame_phones = phones_by_frame(request.labels, min(frame_count, MAX_LABELLED_FRAMES))
    names, name_indices = np.unique(frame_phones, return_inverse=True)
    phones, stored_phones = set(names.tolist()) - {"", SILENCE}, store.phones.tolist()
    nearest = {name: pair[0] for name, pair in convert_phone_set(phones).items() if pair and pair[0] in stored_phones}
    matches = nearest | match_phones([*phones, SILENCE], stored_phones)
    if phones.isdisjoint(matches):
        raise SagittalError(f"none of the labels is among the model's phones: {' '.join(stored_phones)}")
    if unmatched := sorted(phones - matches.keys()):
        log.warning("these labels are not among the model's phones, so they constrain nothing: %s", " ".join(unmatched))
    classes = [stored_phones.index(matches[name]) if name in matches else -1 for name in names.tolist()]
    return np.array(classes)[name_indices]
