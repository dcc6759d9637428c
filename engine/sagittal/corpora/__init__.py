"""Corpora, their validation, training examples, and model building."""
