"""Figures and clips of tracks, the head and tables of phones, drawn without a display."""

from sagittal import require

require("matplotlib", "research", "plotting")
