"""A graph as an ONNX model with no loops or branches."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal
from onnx import helper

from reverie.errors import ReverieError
from reverie.export.onnx_builder import Builder, Untranslatable, Value, onnx_type
from reverie.export.onnx_rules import OPSET, RULES, dtype_of, shape_of, where
from reverie.export.ports import Graph, Port

# The version that came with the opset. A newer one would shut out older runtimes for nothing.
_IR_VERSION = 8
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr", "closed_call": "call_jaxpr"}


def serialise(source: Graph, metadata: Mapping[str, str]) -> bytes:
    # JAX orders a dict by its keys.
    inputs, outputs = (sorted(port.name for port in ports) for ports in (source.inputs, source.outputs))
    builder = Builder()
    results = translate(builder, jax.make_jaxpr(source.step)(source.example_inputs), inputs)
    try:
        nodes, constants = builder.finish(dict(zip(outputs, results, strict=True)))
    except Untranslatable as error:
        needs = "draws random numbers" if "random_" in str(error) else f"uses {error}"
        raise ReverieError(f"This run {needs}, which Reverie cannot write as ONNX. Use --format stablehlo.") from None
    graph = helper.make_graph(nodes, "policy", _declare(source.inputs), _declare(source.outputs), constants)
    model = helper.make_model(
        graph,
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="reverie",
        doc_string="Call once for each step. Start with a carry of zeros, then feed next_carry back.",
    )
    helper.set_model_props(model, dict(metadata))
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()


def translate(builder: Builder, function: ClosedJaxpr, arguments: Sequence[Value]) -> list[Value]:
    jaxpr = function.jaxpr
    values: dict[Any, Value] = dict(zip(jaxpr.invars, arguments, strict=True))
    for variable, constant in zip(jaxpr.constvars, function.consts, strict=True):
        values[variable] = _constant(constant, variable)

    def read(variable: Any) -> Value:
        return _constant(variable.val, variable) if isinstance(variable, Literal) else values[variable]

    for equation in jaxpr.eqns:
        results = _translate_equation(builder, equation, list(map(read, equation.invars)))
        for variable, result in zip(equation.outvars, results, strict=True):
            # Runtimes disagree about empty arrays, so none is computed.
            values[variable] = result if variable.aval.size else _constant(np.zeros(shape_of(variable)), variable)
    return list(map(read, jaxpr.outvars))


def _translate_equation(builder: Builder, equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
    name = equation.primitive.name
    if name in _CALLS:
        return translate(builder, equation.params[_CALLS[name]], inputs)
    if name == "cond" and len(equation.params["branches"]) == 2:
        # Both branches run, so every call takes the same time.
        if_false, if_true = (translate(builder, branch, inputs[1:]) for branch in equation.params["branches"])
        condition, cases = builder.cast(inputs[0], np.bool_), zip(equation.outvars, if_true, if_false, strict=True)
        return [where(builder, dtype_of(variable), condition, *pair) for variable, *pair in cases]
    if not any(isinstance(each, str) for each in inputs) and not name.startswith("random_"):
        results = equation.primitive.bind(*inputs, **equation.params)
        return list(map(np.asarray, results if equation.primitive.multiple_results else [results]))
    if name not in RULES:
        return [builder.missing(name, *inputs) for _ in equation.outvars]
    results = RULES[name](builder, equation, *inputs)
    return results if isinstance(results, list) else [results]


def _constant(value: Any, variable: Any) -> Value:
    return np.asarray(value, dtype_of(variable))


def _declare(ports: Sequence[Port]) -> list[onnx.ValueInfoProto]:
    return [helper.make_tensor_value_info(port.name, onnx_type(port.dtype), port.shape, port.meaning) for port in ports]
