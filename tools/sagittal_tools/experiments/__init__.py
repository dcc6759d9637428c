"""Scoring, tuning, reports, and the papers' comparisons."""
