"""Tracks and labels, and the conversion of a lab's own columns to a track."""
