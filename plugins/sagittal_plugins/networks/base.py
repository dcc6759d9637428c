"""The base network: a trained network that another model adapts or embeds."""

import hashlib

from sagittal import Model, Parts, Training


def get_member_graphs(parts: Parts) -> list[bytes]:
    """Return the ONNX graph of each ensemble member in a method's `parts`."""
    graphs = [parts["network"]]
    while (name := f"network{len(graphs)}") in parts:
        graphs.append(parts[name])
    return graphs


def record_base(training: Training, stage: str, base: Model) -> None:
    """Record `base` under `stage` in the new model's provenance, and inherit its audio fingerprints."""
    entry = {"model": base.name, "sha256": hashlib.sha256(b"".join(get_member_graphs(base.method.parts))).hexdigest()}
    if ancestors := base.manifest.provenance.get("base_networks"):
        entry["base_networks"] = ancestors
    training.provenance["base_networks"] = training.provenance.get("base_networks", {}) | {stage: entry}
    training.inherit(base.manifest.provenance)
