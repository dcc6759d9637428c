"""Conformance checks for stages, and synthetic speech to run them on.

def test_my_method():
    sagittal.testing.assert_conforms("my-method")
"""

from .checks import CHECKS, ConformanceError, assert_conforms, cost, model_with
from .synthetic import CHANNELS, utterance, write_corpus

__all__ = [
    "CHANNELS",
    "CHECKS",
    "ConformanceError",
    "assert_conforms",
    "cost",
    "model_with",
    "utterance",
    "write_corpus",
]
