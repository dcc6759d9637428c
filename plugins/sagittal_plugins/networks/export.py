"""Conversion between a torch network and a model's stored parts."""

from dataclasses import asdict

import onnx
import torch
from onnx import numpy_helper

from sagittal import Parts

from .architecture import Architecture
from .graph import OnnxLayers
from .network import Network


def to_parts(network: Network, half: bool = False) -> Parts:
    """Serialize `network` as a method's parts. With `half`, weights are stored as float16 and run as float32."""
    weights = {name: value.cpu().numpy() for name, value in network.state_dict().items()}
    if half:
        weights |= {name: weights[name].astype("f2") for name, _ in network.named_parameters()}
    graph = OnnxLayers(network.architecture, weights).build_model()
    return {"layout": asdict(network.architecture), "network": graph.SerializeToString()}


def from_parts(parts: Parts, dropout: float = 0.0) -> Network:
    """Return the torch network in a method's `parts`, in eval mode, with `dropout` for further training."""
    network = Network(Architecture(**parts["layout"]), dropout)
    stored = {tensor.name: tensor for tensor in onnx.load_from_string(parts["network"]).graph.initializer}
    network.load_state_dict({name: torch.tensor(numpy_helper.to_array(stored[name])) for name in network.state_dict()})
    return network.eval()
