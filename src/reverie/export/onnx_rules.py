"""How each of JAX's primitives is written in ONNX. Every shape is known, so none is computed in the graph."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from reverie.export.onnx_builder import Builder, Value, integers

OPSET = 17

Rule = Callable[..., Value | list[Value]]
"""Takes the builder, the equation and the equation's inputs."""

_SAME_NAME = "abs add ceil cos div erf exp floor log max min mul neg pow sign sin sqrt sub tanh"
_COMPARISONS = {"eq": "Equal", "ge": "GreaterOrEqual", "gt": "Greater", "le": "LessOrEqual", "lt": "Less"}
_OPERATORS = {name: name.title() for name in _SAME_NAME.split()} | {"add_any": "Add", "logistic": "Sigmoid"}


def shape_of(variable: Any) -> tuple[int, ...]:
    return variable.aval.shape


def dtype_of(variable: Any) -> np.dtype[Any]:
    return variable.aval.dtype


def _number(equation: JaxprEqn, value: float) -> Value:
    return np.array(value, dtype_of(equation.invars[0]))


def _operator(operator: str) -> Rule:
    return lambda graph, _, *inputs: graph.add(operator, *inputs)


def _logical(operator: str) -> Rule:
    def rule(graph: Builder, equation: JaxprEqn, *inputs: Value) -> Value:
        if dtype_of(equation.outvars[0]) != np.bool_:
            return graph.missing(f"bitwise {equation.primitive.name}", *inputs)
        return graph.add(operator, *inputs)

    return rule


def _reduction(operator: str) -> Rule:
    def rule(graph: Builder, equation: JaxprEqn, value: Value) -> Value:
        axes = [int(axis) for axis in equation.params["axes"]]
        if not axes:
            return value
        if operator == "ReduceSum":
            return graph.add(operator, value, integers(axes), keepdims=0)
        if dtype_of(equation.invars[0]) != np.bool_:
            return graph.add(operator, value, axes=axes, keepdims=0)
        return graph.cast(graph.add(operator, graph.cast(value, np.int32), axes=axes, keepdims=0), np.bool_)

    return rule


def _position(operator: str) -> Rule:
    def rule(graph: Builder, equation: JaxprEqn, value: Value) -> Value:
        (axis,) = equation.params["axes"]
        return graph.cast(graph.add(operator, value, axis=int(axis), keepdims=0), dtype_of(equation.outvars[0]))

    return rule


def where(graph: Builder, dtype: Any, condition: Value, if_true: Value, if_false: Value) -> Value:
    """Runtimes select floats and int32 everywhere, but not always booleans."""
    if dtype != np.bool_:
        return graph.add("Where", condition, if_true, if_false)
    cases = graph.cast(if_true, np.int32), graph.cast(if_false, np.int32)
    return graph.cast(graph.add("Where", condition, *cases), dtype)


def _select(graph: Builder, equation: JaxprEqn, which: Value, *cases: Value) -> Value:
    if dtype_of(equation.invars[0]) != np.bool_:
        return graph.missing("select_n by index", which, *cases)
    return where(graph, dtype_of(equation.outvars[0]), which, cases[1], cases[0])


def _reshape(graph: Builder, equation: JaxprEqn, value: Value) -> Value:
    if equation.primitive.name == "reshape" and equation.params["dimensions"]:
        value = graph.transpose(value, equation.params["dimensions"])
    return graph.reshape(value, shape_of(equation.outvars[0]))


def _broadcast(graph: Builder, equation: JaxprEqn, value: Value) -> Value:
    shape = shape_of(equation.outvars[0])
    sizes = dict(zip(equation.params["broadcast_dimensions"], shape_of(equation.invars[0]), strict=True))
    aligned = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    value = graph.reshape(value, aligned)
    return value if aligned == shape else graph.add("Expand", value, integers(shape))


def _slice(graph: Builder, equation: JaxprEqn, value: Value) -> Value:
    starts, ends, strides = (equation.params[name] for name in ("start_indices", "limit_indices", "strides"))
    return graph.add("Slice", value, *map(integers, (starts, ends, range(len(starts)), strides or [1] * len(starts))))


def _pieces(graph: Builder, equation: JaxprEqn, value: Value) -> list[Value]:
    axis = equation.params["axis"]
    sizes = equation.params.get("sizes", [1] * len(equation.outvars))
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    pieces = [graph.add("Slice", value, integers([start]), integers([end]), integers([axis])) for start, end in edges]
    if equation.primitive.name == "split":
        return list(pieces)
    return [graph.reshape(piece, shape_of(equation.outvars[0])) for piece in pieces]


def _concatenate(graph: Builder, equation: JaxprEqn, *values: Value) -> Value:
    filled = [value for value, variable in zip(values, equation.invars, strict=True) if math.prod(shape_of(variable))]
    return graph.add("Concat", *filled, axis=int(equation.params["dimension"]))


def _stack(graph: Builder, equation: JaxprEqn, *values: Value) -> Value:
    axis, shape = int(equation.params["axis"]), shape_of(equation.invars[0])
    return graph.add("Concat", *(graph.reshape(each, (*shape[:axis], 1, *shape[axis:])) for each in values), axis=axis)


def _product(graph: Builder, equation: JaxprEqn, left: Value, right: Value) -> Value:
    """Any contraction, as [batch, rows, inner] times [batch, inner, columns]."""
    contracted, batched = equation.params["dimension_numbers"]

    def as_matrices(value: Value, side: int) -> Value:
        shape, inner, batch = shape_of(equation.invars[side]), contracted[side], batched[side]
        free = [axis for axis in range(len(shape)) if axis not in (*inner, *batch)]
        groups = ([batch] if batch else []) + ([inner, free] if side else [free, inner])
        value = graph.transpose(value, itertools.chain(*groups))
        return graph.reshape(value, [math.prod(shape[axis] for axis in group) for group in groups])

    product = graph.add("MatMul", as_matrices(left, 0), as_matrices(right, 1))
    return graph.reshape(product, shape_of(equation.outvars[0]))


def _round(graph: Builder, equation: JaxprEqn, value: Value) -> Value:
    if equation.params["rounding_method"].name != "TO_NEAREST_EVEN":
        return graph.missing("round away from zero", value)
    return graph.add("Round", value)


RULES: dict[str, Rule] = {
    **{name: _operator(operator) for name, operator in (_OPERATORS | _COMPARISONS).items()},
    **{name: _logical(name.title()) for name in ("and", "or", "xor", "not")},
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "convert_element_type": lambda graph, equation, value: graph.cast(value, dtype_of(equation.outvars[0])),
    "copy": lambda graph, _, value: value,
    "dot_general": _product,
    "expm1": lambda graph, equation, value: graph.add("Sub", graph.add("Exp", value), _number(equation, 1)),
    "integer_pow": lambda graph, equation, value: graph.add("Pow", value, _number(equation, equation.params["y"])),
    "is_finite": lambda graph, equation, value: graph.add("Less", graph.add("Abs", value), _number(equation, np.inf)),
    "log1p": lambda graph, equation, value: graph.add("Log", graph.add("Add", value, _number(equation, 1))),
    "ne": lambda graph, _, left, right: graph.add("Not", graph.add("Equal", left, right)),
    "reduce_and": _reduction("ReduceMin"),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "reduce_or": _reduction("ReduceMax"),
    "reduce_sum": _reduction("ReduceSum"),
    "reshape": _reshape,
    "round": _round,
    "rsqrt": lambda graph, _, value: graph.add("Reciprocal", graph.add("Sqrt", value)),
    "select_n": _select,
    "slice": _slice,
    "split": _pieces,
    "square": lambda graph, _, value: graph.add("Mul", value, value),
    "squeeze": _reshape,
    "stack": _stack,
    "stop_gradient": lambda graph, _, value: value,
    "transpose": lambda graph, equation, value: graph.transpose(value, equation.params["permutation"]),
    "unstack": _pieces,
}
