"""Live sources of audio."""
