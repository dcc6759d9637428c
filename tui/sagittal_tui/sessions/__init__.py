"""The sources of frames: an open file, or a connection to a live engine."""
