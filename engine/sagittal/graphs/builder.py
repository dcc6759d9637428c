"""Builds an ONNX graph from Python expressions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from ..core.constants import Array
from .protobuf import Node, Shape, decode_model, encode_attribute, encode_graph, encode_tensor, encode_value_info

END = 2**62
"""A slice bound beyond the end of any axis."""


@dataclass(frozen=True)
class Value:
    """A tensor in a `Graph`, normally float32 of shape (frames, streams, `width`).

    `+`, `-`, `*` and `/` take another value, a number or an array. `@` takes a constant (width, outputs) matrix.
    """

    graph: "GraphBuilder"
    name: str
    width: int
    __array_ufunc__ = None  # so that `array + value` calls `__radd__`

    def __add__(self, other: Any) -> "Value":
        return self.graph.add_node("Add", self, other)

    def __sub__(self, other: Any) -> "Value":
        return self.graph.add_node("Sub", self, other)

    def __rsub__(self, other: Any) -> "Value":
        return self.graph.add_node("Sub", other, self)

    def __mul__(self, other: Any) -> "Value":
        return self.graph.add_node("Mul", self, other)

    def __truediv__(self, other: Any) -> "Value":
        return self.graph.add_node("Div", self, other)

    def __matmul__(self, matrix: Any) -> "Value":
        return self.graph.add_node("MatMul", self, np.asarray(matrix, float), width=np.shape(matrix)[1])

    __radd__, __rmul__ = __add__, __mul__


class GraphBuilder:
    """The nodes and constants of a graph. `prefix` starts each generated name, to keep nested graphs' names unique."""

    def __init__(self, prefix: str = "") -> None:
        self._nodes: list[Node] = []
        self._tensors: dict[str, bytes] = {}
        self._constants: dict[str, Array] = {}
        """Those of `_tensors` that do not come from an embedded model, decoded."""
        self._names = (f"{prefix}_{index}" for index in count())
        self._frame_views: dict[str, tuple[Sequence[str], slice]] = {}
        """By name, the values that for a single frame are a slice of the concatenation of other values."""

    def add_node(self, operator: str, *inputs: Any, width: int | None = None, **attributes: Any) -> Value:
        """Add the ONNX `operator` with `attributes`, and return its output.

        Each of `inputs` is a `Value`, or a constant: int64 if it is a tuple of integers or an `np.int64`, and otherwise
        float32. `width` is the size of the output's last axis, by default the largest among `inputs`.
        """
        values = [value if isinstance(value, Value) else self._add_constant(value) for value in inputs]
        output = self._create_value(width or max(value.width for value in values))
        self._append_node(operator, values, [output], **attributes)
        return output

    def add_slice(self, value: Value, start: int, stop: int = END, axis: int = 2) -> Value:
        """Return the elements of `value` from `start` to `stop` along `axis`, by default the last."""
        width = len(range(value.width)[start:stop]) if axis == 2 else value.width
        result = self.add_node("Slice", value, (start,), (stop,), (axis,), width=width)
        return self._mark_view(result, [value], slice(start, stop)) if axis == 2 else result

    def concatenate(self, *values: Value) -> Value:
        """Join `values` along their last axis."""
        if len(values) == 1:
            return values[0]
        return self._mark_view(self.add_node("Concat", *values, axis=2, width=sum(v.width for v in values)), values)

    def add_affine(self, function: Callable[..., Any], *values: Value) -> Value:
        """Apply `function` to each frame of `values`, as one matrix product.

        `function` takes a NumPy vector per value and returns numbers or vectors. It must be affine.
        """
        matrix, bias = trace_affine(function, [value.width for value in values])
        product = self.concatenate(*values) @ matrix
        return product + bias if bias.any() else product

    def add_model(self, model: bytes, inputs: Mapping[str, Value]) -> dict[str, Value]:
        """Embed the ONNX file content `model`, of opset 17 and without subgraphs, and return its outputs by name.

        `inputs` has the value for each of its inputs. The outputs' `width` is unknown, and given as 0.
        """
        nodes, tensors, output_names = decode_model(model)
        prefix = next(self._names)
        fixed_names = {"": ""} | {name: value.name for name, value in inputs.items()}

        def rename(names: Sequence[str]) -> list[str]:
            return [fixed_names.get(name, f"{prefix}/{name}") for name in names]

        self._nodes += [node._replace(inputs=rename(node.inputs), outputs=rename(node.outputs)) for node in nodes]
        self._tensors.update(zip(rename(list(tensors)), tensors.values()))
        return {name: Value(self, new_name, 0) for name, new_name in zip(output_names, rename(output_names))}

    def find_inputs(self, value: Value) -> list[Value]:
        """Return the inputs of the node that computes `value`, to reuse a part of an embedded model."""
        node = next(node for node in self._nodes if value.name in node.outputs)
        return [Value(self, name, 0) for name in node.inputs]

    def _create_value(self, width: int) -> Value:
        return Value(self, next(self._names), width)

    def _mark_view(self, view: Value, values: Sequence[Value], span: slice = slice(None)) -> Value:
        self._frame_views[view.name] = [value.name for value in values], span
        return view

    def _add_constant(self, constant: Any) -> Value:
        is_index = isinstance(constant, tuple | np.int64) and np.asarray(constant).dtype.kind == "i"
        array = np.asarray(constant, np.int64 if is_index else np.float32)
        value = self._create_value(array.shape[-1] if array.ndim and array.dtype.kind == "f" else 1)
        self._tensors[value.name], self._constants[value.name] = encode_tensor(array), array
        return value

    def _append_node(self, operator: str, inputs: Sequence[Value], outputs: Sequence[Value], **attributes: Any) -> None:
        encoded = [encode_attribute(*item) for item in attributes.items()]
        self._nodes.append(Node(operator, [v.name for v in inputs], [v.name for v in outputs], encoded))

    def _split(self, value: Value, widths: Sequence[int]) -> list[Value]:
        parts = [self._create_value(width) for width in widths]
        self._append_node("Split", [value, self._add_constant(tuple(widths))], parts, axis=2)
        return parts

    def _encode(self, inputs: list[bytes], outputs: Mapping[str, tuple[Value, Shape]]) -> bytes:
        """Return the graph with the encoded `inputs`, and only what `outputs` need. Each has a value and a shape."""
        nodes = [Node("Identity", [value.name], [name]) for name, (value, _) in outputs.items() if name != value.name]
        used_names = {value.name for value, _ in outputs.values()}
        for node in reversed(self._nodes):
            if not used_names.isdisjoint(node.outputs):
                nodes.append(node)
                used_names.update(node.inputs)
        tensors = {name: tensor for name, tensor in self._tensors.items() if name in used_names}
        output_infos = [encode_value_info(name, shape) for name, (_, shape) in outputs.items()]
        return encode_graph(reversed(nodes), tensors, inputs, output_infos)


def trace_affine(function: Callable[..., Any], widths: Sequence[int]) -> tuple[Array, Array]:
    """Return the matrix and the bias of the affine `function`, whose arguments are vectors of `widths`."""
    spans = [slice(stop - width, stop) for width, stop in zip(widths, np.cumsum(widths))]
    points = np.eye(sum(widths) + 1, sum(widths), -1)
    results = [function(*(point[span] for span in spans)) for point in points]
    rows = np.array([np.hstack(result) if isinstance(result, tuple) else np.ravel(result) for result in results], float)
    return rows[1:] - rows[0], rows[0]
