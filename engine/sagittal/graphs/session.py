"""Opens an ONNX model in onnxruntime, on one thread."""

import os
from typing import Any


def open_session(model: bytes, *, is_static: bool = False) -> Any:
    """Return an `onnxruntime.InferenceSession` for the ONNX bytes `model`, on one thread and without telemetry.

    If `is_static`, every call has the same input shapes, so the session plans its memory once.
    """
    # By default, onnxruntime stores a device identifier and sends telemetry.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = settings.inter_op_num_threads = 1
    settings.log_severity_level = 4
    settings.enable_cpu_mem_arena, settings.enable_mem_pattern = False, is_static  # both grow with each new input shape
    settings.enable_mem_reuse = not is_static
    # For static shapes, this fusion replaces two nodes by three.
    settings.add_session_config_entry("optimization.disable_specified_optimizers", "MatMulAddFusion" * is_static)
    # The fallback would retry the same provider after printing to standard output, which carries the frames.
    return onnxruntime.InferenceSession(model, settings, providers=["CPUExecutionProvider"], enable_fallback=False)
