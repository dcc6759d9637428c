"""The input columns of a features stage that is a graph."""

import numpy as np

from .builder import Value
from .graph import Graph, GraphColumns


def define_input_columns(graph: Graph, samples: Value) -> GraphColumns:
    """Return the `level` of the windows `samples`, and the windows less their mean, as `InputColumnExtractor` does."""
    mean_weights = np.full((samples.width, 1), 1 / samples.width)  # unlike ReduceMean, it rounds alike in any batch
    window = samples - samples @ mean_weights
    power = (window * window) @ mean_weights
    return {"level": graph.add_node("Log", power + 1e-12) * (10 / np.log(10)), "values": window}
