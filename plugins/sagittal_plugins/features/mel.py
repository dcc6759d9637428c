"""Mel spectra and cepstra, after HTK."""

from functools import cache
from typing import Any, ClassVar

import numpy as np

from sagittal import FRAME_RATE, SAMPLE_RATE, Anatomy, Array, Features, Graph, GraphColumns, GraphStage, Parts, Request

SPECTRAL_BANDS = 40
CHUNK_FRAMES = 64  # keeps the spectra in the CPU cache


def hertz_to_mel(hertz: Array | float) -> Array:
    return np.asarray(1127 * np.log1p(np.asarray(hertz) / 700))


def compute_band_edges(bands: int) -> Array:
    return np.linspace(0, hertz_to_mel(SAMPLE_RATE / 2), bands + 2)


@cache
def make_filter_bank(bands: int, fft_size: int) -> Array:
    """Return (bins, bands) triangular filters on the mel scale."""
    edges, bins = compute_band_edges(bands), hertz_to_mel(np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE))
    return np.column_stack([np.interp(bins, edges[b : b + 3], [0, 1, 0]) for b in range(bands)]).astype(np.float32)


def multiply_rowwise(rows: Array, matrix: Array) -> Array:
    """Compute `rows @ matrix` one row at a time, so that rounding does not depend on the row count."""
    return (rows[..., None, :] @ matrix)[..., 0, :]


class MelFeatures(Features):
    """Base class of the features computed from a mel spectrum."""

    constants: ClassVar[dict[str, Any]] = {
        "window": [200, 200],
        "pre_emphasis": 0.97,
        "fft_size": 512,
        "bands": SPECTRAL_BANDS,
        "floor": 1e-10,
    }

    def __init__(self, options: Any, parts: Parts, anatomy: Anatomy) -> None:
        super().__init__(options, parts, anatomy)
        self.window, self.floor = tuple(self.constants["window"]), self.constants["floor"]
        self._fft_size, pre_emphasis = self.constants["fft_size"], self.constants["pre_emphasis"]
        taper = self.make_taper()
        if not len(taper) <= sum(self.window) <= self._fft_size <= SAMPLE_RATE or self.constants["bands"] > 512:
            raise ValueError(f"window, fft_size and bands are inconsistent or too large in {self.constants}")
        self._bank = make_filter_bank(self.constants["bands"], self._fft_size)
        # Pre-emphasis is fused with the taper. The first sample is its own predecessor.
        self._current_weights = np.concatenate([taper[:1] * (1 - pre_emphasis), taper[1:]])[None]
        self._previous_weights = np.append(pre_emphasis * taper[1:], 0)[None]

    def make_taper(self) -> Array:
        """Return the window function. If shorter than the window, it applies to the last samples."""
        return np.hamming(sum(self.window))

    def compute_power(self, windows: Array) -> Array:
        """Map (..., samples) `windows` to mel power, (..., bands)."""
        rows = windows.reshape(-1, windows.shape[-1])
        if len(rows) <= CHUNK_FRAMES:
            power = self._compute_chunk_power(rows)
        else:
            starts = range(0, len(rows), CHUNK_FRAMES)
            power = np.concatenate([self._compute_chunk_power(rows[start : start + CHUNK_FRAMES]) for start in starts])
        return power.reshape(*windows.shape[:-1], -1)

    def _compute_chunk_power(self, rows: Array) -> Array:
        length = self._current_weights.shape[1]
        samples = rows[:, -length:].astype(float)
        emphasised = samples * self._current_weights
        samples *= self._previous_weights
        emphasised.ravel()[1:] -= samples.ravel()[:-1]  # each row ends in a weight of 0, so rows do not mix
        padded = np.zeros((len(rows), self._fft_size))  # NumPy vectorizes across rows only without padding
        padded[:, :length] = emphasised
        spectrum = np.fft.rfft(padded, out=np.empty((len(rows), len(self._bank)), complex))
        magnitude = np.abs(spectrum).astype(np.float32)
        return multiply_rowwise(np.square(magnitude, out=magnitude), self._bank)

    def append_energy(self, cepstra: Array, windows: Array) -> Array:
        return np.concatenate([cepstra, np.log(np.vecdot(windows, windows) + self.floor)[:, None]], axis=1)


class LogMel(MelFeatures):
    """The logarithm of the power in 40 mel bands."""

    name = "log-mel"

    def compute(self, windows: Array) -> Array:
        return np.log(self.compute_power(windows) + self.floor)


class Mfcc(MelFeatures):
    """12 mel cepstra from 26 bands, then log energy."""

    name = "mfcc"
    constants: ClassVar[dict[str, Any]] = MelFeatures.constants | {"bands": 26, "cepstra": 12}

    def __init__(self, options: Any, parts: Parts, anatomy: Anatomy) -> None:
        super().__init__(options, parts, anatomy)
        bands = self.constants["bands"]
        orders = np.outer(np.arange(bands) + 0.5, np.arange(1, self.constants["cepstra"] + 1))
        self._cosines = (np.sqrt(2 / bands) * np.cos(np.pi / bands * orders)).astype(np.float32)

    def compute(self, windows: Array) -> Array:
        log_power = np.log(self.compute_power(windows) + self.floor)
        return self.append_energy(multiply_rowwise(log_power, self._cosines), windows)


class MfPlp(MelFeatures):
    """12 perceptual linear prediction cepstra from 26 mel bands, then log energy."""

    name = "mf-plp"
    constants: ClassVar[dict[str, Any]] = Mfcc.constants | {"compression": 0.33}

    def __init__(self, options: Any, parts: Parts, anatomy: Anatomy) -> None:
        from . import plp  # it loads numba

        super().__init__(options, parts, anatomy)
        bands, self._cepstra = self.constants["bands"], plp.compute_plp_cepstra
        self._loudness = plp.compute_equal_loudness(700 * np.expm1(compute_band_edges(bands)[1:-1] / 1127))
        self._to_lags = plp.make_inverse_dft(bands, self.constants["cepstra"])

    def compute(self, windows: Array) -> Array:
        weighted = np.add(self.compute_power(windows), self.floor, dtype=float) * self._loudness
        return self.append_energy(self._cepstra(weighted, self.constants["compression"], self._to_lags), windows)


class LevelledMel(GraphStage, MelFeatures):
    """40 log-mel bands of the newest 15 ms, relative to the recent loudest frame, so that gain does not matter."""

    name = "levelled-mel"
    constants: ClassVar[dict[str, Any]] = MelFeatures.constants | {
        "floor": 1e-7,
        "taper_rise": 200,
        "taper_fall": 48,
        "release_db_a_second": 3,
        "lowest_reference": 1e-3,
    }

    def make_taper(self) -> Array:
        """Return an asymmetric window that favours the newest samples, which gains 7 ms of effective lookahead."""
        rise, fall = self.constants["taper_rise"], self.constants["taper_fall"]
        return np.concatenate([np.hamming(2 * rise)[:rise], np.cos(np.pi / 2 * np.arange(fall) / fall) ** 1.5])

    def define_graph(self, graph: Graph, request: Request) -> GraphColumns:
        """Normalize with instant attack and slow release, so that speech is normalized from its first frame."""
        matrix, bank = self._make_dft()
        spectrum = graph.add_slice(graph["values"], -len(matrix)) @ matrix
        power = (spectrum * spectrum) @ bank
        release = 10 ** (-self.constants["release_db_a_second"] / 10 / FRAME_RATE)
        gains, lowest = np.array([1, release]), self.constants["lowest_reference"]
        totals = graph.add_node("Max", power @ np.tile(gains, (power.width, 1)), lowest * gains)

        def update(units: Array, totals: Array) -> tuple[float, ...]:
            """The reference is `excess + total`. A sum has one inexact product, so no batch size rounds differently."""
            excess, _, released_total = units
            return release * excess + released_total - totals[0], *totals

        reference = graph.add_recurrence(update, [0, *lowest * gains], totals) @ [[1], [1], [0]]
        return {"values": graph.add_node("Log", power / reference + self.floor)}

    def _make_dft(self) -> tuple[Array, Array]:
        """Return the matrix from samples to the real and imaginary parts of their spectrum, and those parts' filters.

        It includes the pre-emphasis and the taper, and is several times faster than onnxruntime's DFT.
        """
        weights = np.diag(self._current_weights[0]) - np.diag(self._previous_weights[0, :-1], 1)
        spectra = np.fft.rfft(weights, self._fft_size)[:, :-1]  # no filter includes the last bin
        return np.hstack([spectra.real, spectra.imag]), np.tile(self._bank[:-1], (2, 1))
