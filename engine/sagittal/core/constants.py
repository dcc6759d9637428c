"""The array type and the frame and sample rates that every layer shares."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
"""A NumPy array of any dtype."""
FRAME_RATE = 100
"""Frames per second. Frame i describes the time i / FRAME_RATE."""
FRAME_MS = 1000 // FRAME_RATE
"""The frame period in milliseconds."""
SAMPLE_RATE = 16000
"""The rate in Hz to which all audio is resampled before feature extraction."""
HOP = SAMPLE_RATE // FRAME_RATE
"""The frame period in samples at `SAMPLE_RATE`."""
