"""Receivers of frames."""
