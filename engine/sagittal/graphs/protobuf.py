"""The subset of the protobuf wire format that ONNX files use. The field numbers are those of `onnx.proto`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.constants import Array
from ..core.errors import SagittalError

OPSET, IR_VERSION = 17, 8
ELEMENT_TYPES = {"float32": 1, "int64": 7, "bool": 9}
ATTRIBUTE_LAYOUTS = {float: (2, 1), int: (3, 2), str: (4, 3), bytes: (6, 5), (int,): (8, 7), (str,): (9, 8)}
"""The field number and `AttributeType` for each Python type. `bytes` is a subgraph, and a tuple marks a list."""
VARINT, FIXED64, LENGTH_DELIMITED, FIXED32 = 0, 1, 2, 5

Shape = Sequence[int | str] | None
"""The size or the symbolic name of each dimension, or None if the rank is unknown."""


class Node(NamedTuple):
    operator: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Sequence[bytes] = ()
    domain: str = ""


def encode_message(fields: Mapping[int, Any]) -> bytes:
    """Encode `fields` by number. A list or tuple is a repeated field."""
    chunks: list[bytes] = []
    for number, values in fields.items():
        for value in values if isinstance(values, list | tuple) else [values]:
            if isinstance(value, int):
                chunks += _encode_varint(number << 3 | VARINT), _encode_varint(value % 2**64)
            elif isinstance(value, float):
                chunks += _encode_varint(number << 3 | FIXED32), np.array(value, "<f4").tobytes()
            else:
                data = value.encode() if isinstance(value, str) else value
                chunks += _encode_varint(number << 3 | LENGTH_DELIMITED), _encode_varint(len(data)), data
    return b"".join(chunks)


def decode_message(data: bytes) -> dict[int, list[Any]]:
    """Return the values of each field of `data` by number: an int for a varint, and otherwise bytes."""
    fields, offset = defaultdict(list), 0
    while offset < len(data):
        key, offset = _decode_varint(data, offset)
        value: Any
        if key & 7 in (FIXED32, FIXED64):
            value = 4 if key & 7 == FIXED32 else 8
        else:
            value, offset = _decode_varint(data, offset)
        if key & 7 != VARINT:
            value, offset = data[offset : offset + value], offset + value
        fields[key >> 3].append(value)
    return fields


def _encode_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encode_varint(value >> 7)


def _decode_varint(data: bytes, offset: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = data[offset]
        value, shift, offset = value | (byte & 127) << shift, shift + 7, offset + 1
        if byte < 128:
            return value, offset


def encode_tensor(array: Array) -> bytes:
    """Encode `array` without a name."""
    data = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return encode_message({1: array.shape, 2: ELEMENT_TYPES[array.dtype.name], 9: data})


def encode_attribute(name: str, value: Any) -> bytes:
    number, kind = ATTRIBUTE_LAYOUTS[(type(value[0]),) if isinstance(value, list) else type(value)]
    return encode_message({1: name, number: value, 20: kind})


def encode_value_info(name: str, shape: Shape, dtype: str = "float32") -> bytes:
    dimensions = [encode_message({2 if isinstance(size, str) else 1: size}) for size in shape or ()]
    tensor_type = encode_message({1: ELEMENT_TYPES[dtype], 2: [] if shape is None else encode_message({1: dimensions})})
    return encode_message({1: name, 2: encode_message({1: tensor_type})})


def encode_graph(
    nodes: Iterable[Node], tensors: Mapping[str, bytes], inputs: list[bytes], outputs: list[bytes]
) -> bytes:
    encoded_nodes = [
        encode_message({1: node.inputs, 2: node.outputs, 4: node.operator, 5: node.attributes, 7: node.domain})
        for node in nodes
    ]
    # The last occurrence of a field applies, so this also renames a tensor from `decode_model`.
    initializers = [tensor + encode_message({8: name}) for name, tensor in tensors.items()]
    return encode_message({1: encoded_nodes, 2: "sagittal", 5: initializers, 11: inputs, 12: outputs})


def encode_model(graph: bytes, metadata: Mapping[str, str] | None = None) -> bytes:
    opsets = [encode_message({1: "", 2: OPSET}), encode_message({1: "com.microsoft", 2: 1})]
    properties = [encode_message({1: key, 2: value}) for key, value in (metadata or {}).items()]
    return encode_message({1: IR_VERSION, 2: "sagittal", 7: graph, 8: opsets, 14: properties})


def decode_model(model: bytes) -> tuple[list[Node], dict[str, bytes], list[str]]:
    """Return the nodes of `model`, its encoded initializers by name, and its output names."""
    fields = decode_message(model)
    for opset in map(decode_message, fields[8]):
        if not any(opset[1]) and opset[2] != [OPSET]:
            raise SagittalError(f"an embedded ONNX model must use opset {OPSET}, not {opset[2][0]}")
    graph, nodes = decode_message(fields[7][0]), []
    for node in map(decode_message, graph[1]):
        inputs, outputs, operator, domain = ([text.decode() for text in node[number]] for number in (1, 2, 4, 7))
        nodes.append(Node(operator[0], inputs, outputs, node[5], "".join(domain)))
    tensors = {decode_message(tensor)[8][-1].decode(): tensor for tensor in graph[5]}
    return nodes, tensors, [decode_message(output)[1][0].decode() for output in graph[12]]
