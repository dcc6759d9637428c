"""The spectrogram, with two frequency bands per cell."""

import numpy as np
from textual.strip import Strip

from sagittal import Array

from .canvas import encode_strips
from .palette import HEAT_STEPS, ColourId, Palette

BAND_COUNT = 48  # 6 kHz
TILT_DB = 18  # pre-emphasis at the highest band
RANGE_DB = 50
MIN_PEAK_DB = -50
SHADE_BLOCKS = np.array(list(map(ord, " ░▒▓█")))


def render_spectrogram(spectra: Array, rows: int, palette: Palette) -> list[Strip]:
    """Render `spectra`, (cells, frames per cell, bands) in dB, as `rows` strips."""
    levels = np.nan_to_num(spectra[..., :BAND_COUNT], nan=-200).max(axis=1) + np.linspace(0, TILT_DB, BAND_COUNT)
    levels = np.maximum.reduceat(levels, np.arange(2 * rows) * BAND_COUNT // (2 * rows), axis=1)
    top = max(np.ceil(levels.max() / 6) * 6, MIN_PEAK_DB)
    heat = ((1 + (levels.T[::-1] - top) / RANGE_DB) * HEAT_STEPS).clip(0, HEAT_STEPS - 1).astype(int)
    upper, lower = heat[::2], heat[1::2]
    if palette.coloured:
        codes = np.where(upper == lower, ord(" "), ord("▀"))
        return encode_strips(codes, upper * HEAT_STEPS + lower, palette.heat.__getitem__)
    blocks = SHADE_BLOCKS[np.maximum(upper, lower) * len(SHADE_BLOCKS) // HEAT_STEPS]
    return encode_strips(blocks, np.full_like(upper, ColourId.TEXT), palette.get_style)
