"""Translates small ONNX nodes into one Python function of scalars, for one frame of one stream.

onnxruntime takes as long to dispatch a node as Python takes for thirty scalar operations, and most nodes of a post
stage need fewer, because their matrices are sparse. The source holds only generated names and numbers.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import count
from struct import Struct
from typing import Any

import numpy as np

from ..core.constants import Array
from .protobuf import ELEMENT_TYPES, Node, encode_attribute

MAX_NONZERO_WEIGHTS = 300
MAX_PARENTHESES = 100  # Python's parser nests at most 200

ELEMENTWISE_TEMPLATES = {
    "Abs": "abs({0})",
    "Add": "{0} + {1}",
    "Clip": "{1} if {0} < {1} else {2} if {0} > {2} else {0}",
    "Div": "{0} / {1}",
    "Greater": "{0} > {1}",
    "Less": "{0} < {1}",
    "Log": "log({0})",
    "Max": "{1} if {0} < {1} else {0}",
    "Min": "{1} if {0} > {1} else {0}",
    "Mul": "{0} * {1}",
    "Pow": "pow({0}, {1})",
    "Relu": "0.0 if {0} < 0.0 else {0}",
    "Sign": "1.0 if {0} > 0.0 else -1.0 if {0} < 0.0 else {0}",
    "Sqrt": "sqrt({0})",
    "Sub": "{0} - {1}",
}
VARIABLE = re.compile(r"\b[bt]\d+")
ZERO_PRODUCT = re.compile(r"^\w+ \* 0\.0$")
NEUTRAL_OPERAND = re.compile(r" ([-+] 0|\* 1)\.0$")
CAST_TEMPLATES = {
    encode_attribute("to", ELEMENT_TYPES["float32"]): "float({0})",
    encode_attribute("to", ELEMENT_TYPES["int64"]): "int({0})",
}

Scalars = list[str]
"""The elements of a tensor. Each is a literal, or a variable: `b` and a buffer index, or `t` and a number."""


def can_translate(node: Node, constants: Mapping[str, Array]) -> bool:
    """Return whether `ScalarCode.add_node` implements `node`, and is faster than onnxruntime."""
    arrays = [constants[name] for name in node.inputs if name in constants]
    ranks = [constants[name].ndim if name in constants else None for name in node.inputs]
    attributes = b"".join(node.attributes)
    if sum(map(np.count_nonzero, arrays)) > MAX_NONZERO_WEIGHTS or any(array.dtype.kind != "f" for array in arrays):
        return False
    match node.operator:
        case "MatMul":
            return ranks == [None, 2]
        case "RNN":  # only `add_recurrence` has constant weights and two outputs
            return len(arrays) == 3 and len(node.outputs) == 2
        case "Gather" | "GatherND":
            return ranks == [1 if node.operator == "Gather" else 2, None] and not attributes
        case "ArgMax" | "Hardmax":
            return attributes == (encode_attribute("axis", 2) if node.operator == "ArgMax" else b"")
        case "Cast":
            return attributes in CAST_TEMPLATES
        case "Sum":
            return True
    field_count = len(set(re.findall(r"{\d}", ELEMENTWISE_TEMPLATES.get(node.operator, ""))))
    return 0 < field_count == len(node.inputs) and all(node.inputs)


class ScalarCode:
    """Accumulates assignments. `tensors` has the scalars of each value by name, starting with those in the buffer."""

    def __init__(self, buffer_indices: Mapping[str, Iterable[int]], constants: Mapping[str, Array]) -> None:
        self.tensors = {name: [f"b{index}" for index in indices] for name, indices in buffer_indices.items()}
        self._constants = constants
        self._statements: list[tuple[Scalars, str]] = []
        self._names = (f"t{index}" for index in count())
        self._globals: dict[str, Any] = {name: getattr(math, name) for name in ("inf", "nan", "log", "pow", "sqrt")}

    def get_scalars(self, name: str) -> Scalars:
        return self.tensors[name] if name in self.tensors else list(map(repr, self._constants[name].ravel().tolist()))

    def add_node(self, node: Node) -> None:
        """Append the statements of `node`, for which `can_translate` is true."""
        inputs: list[Any] = [self._constants.get(name, self.tensors.get(name)) for name in node.inputs]
        match node.operator, inputs:
            case "MatMul", [scalars, matrix]:
                result = self._multiply_matrix(scalars, matrix)
            case "RNN", [scalars, weights, state_weights, biases, _, state]:
                matrix = np.vstack([weights[0].T, state_weights[0].T, biases.reshape(2, -1)])
                result = self._map(
                    ELEMENTWISE_TEMPLATES["Relu"], self._multiply_matrix([*scalars, *state, "1.0"], matrix)
                )
            case "Gather", [table, indices]:
                result = self._map(self._add_table(table) + "[int({0})]", indices)
            case "GatherND", [table, indices]:
                result = self._look_up_row(table, *indices)
            case "ArgMax" | "Hardmax", [scalars]:
                result = [self._assign("{0}.index(max({0}))".format(self._assign(f"({', '.join(scalars)},)")))]
                if node.operator == "Hardmax":
                    result = self._look_up_row(np.eye(len(scalars)), *result)
            case _:
                sum_template = " + ".join(f"{{{index}}}" for index in range(len(inputs)))
                templates = ELEMENTWISE_TEMPLATES | {"Sum": sum_template}
                template = templates.get(node.operator) or CAST_TEMPLATES[node.attributes[0]]
                result = self._map(template, *map(self.get_scalars, node.inputs))
        self.tensors |= dict.fromkeys(node.outputs, result)

    def compile(self, results: Scalars, offset: int) -> Callable[[memoryview], None]:
        """Return a function that reads its variables from a float32 buffer, and writes `results` at `offset`."""
        statements = [(["_"], f"pack(buffer, {4 * offset}, {', '.join(results)})")]
        use_counts = Counter(results)
        for targets, expression in reversed(self._statements):
            if any(use_counts[target] for target in targets):
                statements.append((targets, expression))
                use_counts.update(VARIABLE.findall(expression))
        names = [f"b{index}" for index in range(offset)]
        lines = ["def run(buffer):", f"[{', '.join(name for name in names if use_counts[name])}] = unpack(buffer)"]
        inlined: dict[str, str] = {}
        for targets, expression in reversed(statements):
            expression = VARIABLE.sub(lambda match: inlined.get(match[0], match[0]), expression)
            if len(targets) == use_counts[targets[0]] == 1 and expression.count("(") < MAX_PARENTHESES:
                inlined[targets[0]] = f"({expression})"
            else:
                lines.append(f"{', '.join(targets)} = {expression}")
        unpack = Struct("".join("f" if use_counts[name] else "4x" for name in names)).unpack_from
        namespace: dict[str, Any] = self._globals | {"unpack": unpack, "pack": Struct(f"{len(results)}f").pack_into}
        exec("\n ".join(lines), namespace)
        function: Callable[[memoryview], None] = namespace["run"]
        return function

    def _assign(self, expression: str) -> str:
        """Return a scalar that equals `expression`, which is simplified first."""
        if not VARIABLE.search(expression):
            with suppress(ArithmeticError, ValueError):  # it is raised again for each frame that needs the value
                return repr(eval(expression, self._globals))
        expression = NEUTRAL_OPERAND.sub("", ZERO_PRODUCT.sub("0.0", expression))
        if VARIABLE.fullmatch(expression) or expression == "0.0":
            return expression
        self._statements.append(([name := next(self._names)], expression))
        return name

    def _map(self, template: str, *operands: Scalars) -> Scalars:
        return [self._assign(template.format(*scalars)) for scalars in np.broadcast(*operands)]

    def _multiply_matrix(self, scalars: Scalars, matrix: Array) -> Scalars:
        sums = (
            "".join(
                f" {'-' if weight < 0 else '+'} {scalar}{'' if abs(weight) == 1 else f' * {abs(weight)!r}'}"
                for scalar, weight in zip(scalars, column)
                if weight
            )
            for column in matrix.T.tolist()
        )
        return [self._assign(terms.lstrip(" +") or "0.0") for terms in sums]

    def _add_table(self, table: Array) -> str:
        self._globals[name := f"table_{len(self._globals)}"] = table.tolist()
        return name

    def _look_up_row(self, table: Array, index: str) -> Scalars:
        targets = [next(self._names) for _ in table.T]
        self._statements.append((targets, f"{self._add_table(table if targets[1:] else table[:, 0])}[int({index})]"))
        return targets
