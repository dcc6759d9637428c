"""Runs each model for all of its streams, in batches."""
