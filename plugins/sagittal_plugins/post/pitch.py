"""Pitch and voicing by autocorrelation (Boersma, 1993), decoded frame by frame."""

from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sagittal import (
    HOP,
    SAMPLE_RATE,
    Anatomy,
    Array,
    BatchStream,
    Columns,
    Lookahead,
    Options,
    Parts,
    Post,
    Request,
    State,
    Stream,
    option,
)

CHUNK_FRAMES = 50  # keeps the spectra in the CPU cache


class PitchOptions(Options):
    floor: float = option(75.0, "The minimum pitch, in Hz.", rebuild=False, ge=30, le=200)
    ceiling: float = option(600.0, "The maximum pitch, in Hz.", rebuild=False, ge=250, le=2000)


class Pitch(Post):
    """Adds `pitch` in Hz, which is NaN in unvoiced frames, and `voiced`.

    A window centred on the frame needs 10 ms of lookahead. With less, the pitch lags by the difference.
    """

    name = "pitch"
    Options = PitchOptions
    options: PitchOptions
    uses_audio = True
    constants: ClassVar[dict[str, Any]] = {
        "periods": 3,
        "candidates": 5,
        "voicing_threshold": 0.45,
        "silence_threshold": 0.03,
        "octave_cost": 0.01,
        "octave_jump_cost": 0.35,
        "voicing_change_cost": 0.14,
        "peak_kept_a_frame": 0.999,
        "lowest_peak": 0.003,
    }

    def __init__(self, options: PitchOptions, parts: Parts, anatomy: Anatomy) -> None:
        super().__init__(options, parts, anatomy)
        self.half_window = round(self.constants["periods"] * SAMPLE_RATE / options.floor / 2)
        centring_lookahead = (self.half_window - 1) // HOP
        self.lookahead = Lookahead(0, centring_lookahead, centring_lookahead)
        self.lags = np.arange(int(SAMPLE_RATE / options.ceiling), int(SAMPLE_RATE / options.floor) + 2)
        self.fft_size = 1 << int(2 * self.half_window + self.lags[-1]).bit_length()
        self.taper = np.hanning(2 * self.half_window + 2)[1:-1]
        self.taper_correlation = self._autocorrelate(self.taper)

    def open(self, request: Request) -> Stream[Columns]:
        return _PitchStream(self, request.lookahead)

    def find_candidates(self, windows: Array) -> tuple[Array, Array, Array]:
        """Map (..., samples) to the strongest pitches and their strengths, (..., candidates), and the peak sample."""
        tapered = (windows - windows.mean(axis=-1, keepdims=True)) * self.taper
        correlation = self._autocorrelate(tapered) / self.taper_correlation
        left, centre, right = correlation[..., :-2], correlation[..., 1:-1], correlation[..., 2:]
        is_peak = (centre > left) & (centre >= right)
        shift = np.where(is_peak, (right - left) / np.maximum(4 * centre - 2 * (left + right), 1e-12), 0)
        height = centre + shift * (right - left) / 4
        frequencies = SAMPLE_RATE / (self.lags + shift)
        octaves_down = np.log2(self.options.ceiling / frequencies)
        strength = np.minimum(height, 2 - height) - self.constants["octave_cost"] * octaves_down
        strength[~is_peak | (frequencies < self.options.floor) | (frequencies > self.options.ceiling)] = -1e3
        best_indices = np.argpartition(strength, -self.constants["candidates"])[..., -self.constants["candidates"] :]
        peaks = abs(tapered[..., self.half_window * 2 // 3 : self.half_window * 4 // 3]).max(axis=-1)
        return np.take_along_axis(frequencies, best_indices, -1), np.take_along_axis(strength, best_indices, -1), peaks

    def _autocorrelate(self, samples: Array) -> Array:
        """Return the normalized autocorrelation at `self.lags` and at one more lag on each side."""
        spectrum = np.fft.rfft(samples, self.fft_size)
        correlation = np.fft.irfft(spectrum.real**2 + spectrum.imag**2, self.fft_size)
        return correlation[..., self.lags[0] - 1 : self.lags[-1] + 2] / (correlation[..., :1] + 1e-20)


class _PitchStream(BatchStream[Columns]):
    """Viterbi decoding without backtracking. A frame's last candidate is the unvoiced state."""

    def __init__(self, stage: Pitch, delay: int) -> None:
        self.stage, self.delay, self.constants = stage, delay, stage.constants
        self.excess_sample_count = max((delay + 1) * HOP - stage.half_window, 0)  # beyond a centred window
        voiced = np.arange(self.constants["candidates"] + 1) < self.constants["candidates"]
        self.jump_costs = self.constants["octave_jump_cost"] * (voiced[:, None] & voiced)
        self.change_costs = self.constants["voicing_change_cost"] * (voiced[:, None] != voiced)

    def start(self, first: Columns) -> dict[str, Any]:
        return {
            "samples": np.zeros(2 * self.stage.half_window + self.excess_sample_count - HOP, np.float32),
            "peak": self.constants["lowest_peak"],
            "scores": -self.change_costs[-1],
            "octaves": np.zeros(len(self.change_costs)),
        }

    def step(self, frames: Columns, state: State) -> tuple[Columns, State]:
        stream_count, frame_count, _ = frames["audio"].shape
        samples = np.concatenate([state["samples"], frames["audio"].reshape(stream_count, -1)], axis=1)
        windows = sliding_window_view(samples, 2 * self.stage.half_window, axis=1)[:, : frame_count * HOP : HOP]
        chunks = map(self.stage.find_candidates, np.split(windows, range(CHUNK_FRAMES, frame_count, CHUNK_FRAMES), 1))
        frequencies, strengths, peaks = (np.concatenate(arrays, axis=1) for arrays in zip(*chunks))
        unvoiced, peak = self._compute_unvoiced_strengths(peaks, state["peak"])
        strengths = np.concatenate([strengths, unvoiced[:, :, None]], axis=2)
        frequencies = np.concatenate([frequencies, np.ones((stream_count, frame_count, 1))], axis=2)
        octaves = np.concatenate([state["octaves"][:, None], np.log2(frequencies)], axis=1)
        costs = abs(octaves[:, :-1, :, None] - octaves[:, 1:, None, :]) * self.jump_costs + self.change_costs
        scores = state["scores"]
        for frame in range(frame_count):
            scores = strengths[:, frame] = (scores[:, :, None] - costs[:, frame]).max(axis=1) + strengths[:, frame]
        best_indices = strengths.argmax(axis=2)
        voiced = best_indices < self.constants["candidates"]
        pitch = np.where(voiced, np.take_along_axis(frequencies, best_indices[:, :, None], 2)[:, :, 0], np.nan)
        state = {"samples": samples[:, frame_count * HOP :], "peak": peak, "scores": scores, "octaves": octaves[:, -1]}
        return {"pitch": pitch.astype(np.float32), "voiced": voiced}, state

    def finish(self, state: State) -> Columns:
        return self.step({"audio": np.zeros((len(state["peak"]), self.delay, HOP), np.float32)}, state)[0]

    def _compute_unvoiced_strengths(self, peaks: Array, previous_peaks: Array) -> tuple[Array, Array]:
        """Return the unvoiced state's strength, which rises far below the running peak, and the updated peak."""
        threshold = self.constants["voicing_threshold"]
        decay, min_peak = self.constants["peak_kept_a_frame"], self.constants["lowest_peak"]
        running_peaks = []
        for peak, stream_peaks in zip(previous_peaks.tolist(), peaks.tolist()):
            running_peaks.append([peak := max(frame_peak, peak * decay, min_peak) for frame_peak in stream_peaks])
        loudness = peaks / np.array(running_peaks) * (1 + threshold) / self.constants["silence_threshold"]
        return threshold + np.maximum(2 - loudness, 0), np.array(running_peaks)[:, -1]
