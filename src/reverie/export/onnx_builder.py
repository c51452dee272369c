"""An ONNX graph under construction."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from jaxtyping import Shaped
from onnx import helper, numpy_helper

Value = str | Shaped[np.ndarray, "..."]
"""The name of a value in the graph, or a constant."""


@dataclass(frozen=True)
class _Node:
    operator: str
    inputs: tuple[Value, ...]
    attributes: dict[str, Any]


class Untranslatable(Exception):
    """An output depends on an operation that has no rule. The message names it."""


class Builder:
    def __init__(self) -> None:
        self._nodes: dict[str, _Node] = {}
        self._missing: dict[str, str] = {}

    def add(self, operator: str, *inputs: Value, **attributes: Any) -> str:
        name = f"{operator}_{len(self._nodes)}"
        self._nodes[name] = _Node(operator, inputs, attributes)
        return name

    def missing(self, operation: str, *inputs: Value) -> str:
        """Stands for a value that cannot be computed, which matters only if an output needs it."""
        name = self.add("Missing", *inputs)
        self._missing[name] = operation
        return name

    def cast(self, value: Value, dtype: Any) -> Value:
        return self.add("Cast", value, to=onnx_type(dtype)) if isinstance(value, str) else value.astype(dtype)

    def reshape(self, value: Value, shape: Iterable[int]) -> Value:
        if not isinstance(value, str):
            return value.reshape(tuple(shape))
        return self.add("Reshape", value, integers(shape), allowzero=1)

    def transpose(self, value: Value, order: Iterable[int]) -> Value:
        axes = [int(axis) for axis in order]
        if axes == sorted(axes):
            return value
        return self.add("Transpose", value, perm=axes) if isinstance(value, str) else value.transpose(axes)

    def finish(self, outputs: dict[str, Value]) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
        """The nodes and constants that the outputs need, and no others."""
        nodes = self._nodes | {name: _Node("Identity", (value,), {}) for name, value in outputs.items()}
        needed = set(outputs)
        for name, node in reversed(nodes.items()):
            if name in needed:
                needed.update(each for each in node.inputs if isinstance(each, str))
        if missing := sorted({operation for name, operation in self._missing.items() if name in needed}):
            raise Untranslatable(", ".join(missing))

        constants: dict[tuple[Any, ...], onnx.TensorProto] = {}

        def name_of(value: Value) -> str:
            if isinstance(value, str):
                return value
            content = (value.dtype, value.shape, value.tobytes())
            return constants.setdefault(content, numpy_helper.from_array(value, f"constant_{len(constants)}")).name

        kept = [
            helper.make_node(node.operator, list(map(name_of, node.inputs)), [name], **node.attributes)
            for name, node in nodes.items()
            if name in needed
        ]
        return kept, list(constants.values())


def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def integers(values: Iterable[int]) -> Shaped[np.ndarray, " count"]:
    return np.array(list(values), np.int64)
