"""Overlays on the estimate (a track, a second model, an attempt, a target), and their differences from it."""

from dataclasses import dataclass

import numpy as np

from sagittal import SPREAD_90, Array

from ..state.frames import FrameCache
from ..state.targets import Target
from ..state.view import ViewState
from .palette import ColourId

STYLES = {"second": ("◇", ColourId.SECOND), "reference": ("○", ColourId.REFERENCE), "attempt": ("◆", ColourId.ATTEMPT)}
MAX_AVERAGED_FRAMES = 50
MAX_LAG_FRAMES = 30


@dataclass(frozen=True)
class Overlay:
    frames: FrameCache
    key: str
    caption: str
    marker: str
    colour: ColourId
    target: Target | None = None
    cursor: int = 0

    def get_values(self, seqs: Array) -> Array:
        if self.target:
            return np.tile(self.target.get_values(self.frames.anatomy), (len(seqs), 1))
        return np.asarray(self.frames.get_rows(self.key, seqs) + self.frames.get_offsets(self.key, self.cursor))

    def get_spreads(self, seqs: Array) -> Array:
        if self.target:
            return np.tile(self.target.get_spread(self.frames.anatomy), (len(seqs), 1))
        return get_spreads_or_nan(self.frames, f"{self.key} spread", seqs)

    def get_traces(self, seqs: Array) -> dict[str, Array]:
        return compute_traces(self.frames, self.get_values(seqs), f"{self.key} pitch", seqs)

    def get_posture(self, view: ViewState) -> Array | None:
        """Return the posture at the cursor. A live second model may lag, so its latest frame is used."""
        rows = self.get_values(np.arange(view.seq - (MAX_LAG_FRAMES if view.stream else 0), view.seq + 1))
        valid = np.flatnonzero(np.isfinite(rows).any(axis=1))
        return rows[valid[-1]] if len(valid) else None


def list_overlays(view: ViewState) -> list[Overlay]:
    frames = view.frames
    assert frames is not None
    captions = dict(frames.overlays)
    visible = [
        Overlay(frames, key, captions[key], *STYLES[key], cursor=view.seq)
        for key in STYLES
        if key in captions and frames.has_column(key)
    ]
    if view.target:
        visible.append(Overlay(frames, "target", view.target.name, "◎", ColourId.TARGET, view.target))
    return visible


def get_compared_overlay(view: ViewState) -> Overlay | None:
    """Return the overlay whose differences are shown: the target, or else the other recording."""
    return next((overlay for overlay in reversed(list_overlays(view)) if overlay.key in ("target", "attempt")), None)


def compute_traces(frames: FrameCache, values: Array, pitch_key: str, seqs: Array) -> dict[str, Array]:
    traces = frames.compute_variables(values)
    return traces | {"pitch": frames.get_rows(pitch_key, seqs)} if frames.has_column(pitch_key) else traces


def get_spreads_or_nan(frames: FrameCache, key: str, seqs: Array) -> Array:
    """Return the spread column `key` at `seqs`; NaN if the model has none."""
    return (
        frames.get_rows(key, seqs)
        if frames.has_column(key)
        else np.full((len(seqs), len(frames.anatomy.channels)), np.nan)
    )


def compute_differences(view: ViewState, overlay: Overlay) -> dict[str, tuple[float, float]]:
    """Return `overlay` minus the estimate, and the half-width of its 90% interval, for each trace.

    Both are taken at the cursor or averaged over the selection. The two estimates' errors are assumed independent.
    Errors of neighbouring frames are not, so averaging does not narrow the interval.
    """
    frames, (start, stop) = overlay.frames, view.selection or (view.seq, view.seq + 1)
    seqs = np.arange(start, stop, -(-(stop - start) // MAX_AVERAGED_FRAMES))
    values, overlay_values = frames.get_rows("values", seqs), overlay.get_values(seqs)
    is_valid = np.isfinite(values + overlay_values).any(axis=1)
    if not is_valid.any():
        return {}
    seqs = seqs[is_valid]
    estimate, estimate_variance = _propagate_spreads(
        frames, values[is_valid], get_spreads_or_nan(frames, "spread", seqs)
    )
    other, other_variance = _propagate_spreads(frames, overlay_values[is_valid], overlay.get_spreads(seqs))
    margins = SPREAD_90 * np.sqrt(estimate_variance + other_variance).mean(axis=1)
    return dict(zip(frames.ranges, zip((other - estimate).mean(axis=1).tolist(), margins.tolist())))


def _propagate_spreads(frames: FrameCache, values: Array, spreads: Array) -> tuple[Array, Array]:
    """Return (variables, frames) values and variances, by perturbing each channel of `values` by ± its spread."""
    count, width = values.shape
    perturbations = np.eye(width)[:, None] * np.nan_to_num(spreads)
    postures = np.concatenate([values[None], values + perturbations, values - perturbations]).reshape(-1, width)
    variables = np.array(list(frames.compute_variables(postures).values())).reshape(-1, 1 + 2 * width, count)
    deviations = abs(variables[:, 1:] - variables[:, :1]).reshape(-1, 2, width, count).max(axis=1)
    return variables[:, 0], np.where(np.isfinite(spreads).any(axis=1), np.square(deviations).sum(axis=1), np.nan)
