"""Walks a jaxpr: inlines calls, unrolls scans, folds constants and translates the rest."""

from typing import Any

import numpy as np
from jax.export import is_symbolic_dim
from jax.extend import core

from data_pipelines.errors import UserError
from temporal_jax.exports.onnx import array_ops, contractions, elementwise
from temporal_jax.exports.onnx.builder import GraphBuilder, UnsupportedError, Value
from temporal_jax.runtime import jaxpr_analysis

_IDENTITY_PRIMITIVES = {
    "copy",
    "name",
    "optimization_barrier",
    "sharding_constraint",
    "stop_gradient",
}


def translate_jaxpr(builder: GraphBuilder, jaxpr: core.ClosedJaxpr, *inputs: Value) -> list[Value]:
    """Adds the equations of `jaxpr` to `builder`, and returns its outputs."""
    variables = [*jaxpr.jaxpr.constvars, *jaxpr.jaxpr.invars]
    values = dict(zip(variables, [*jaxpr.consts, *inputs], strict=True))

    def get_value(variable: Any) -> Value:
        value = variable.val if isinstance(variable, core.Literal) else values[variable]
        # JAX stores scalars as Python numbers, which have no fixed dtype.
        is_scalar = isinstance(value, int | float | np.generic)
        return np.asarray(value, variable.aval.dtype) if is_scalar else value

    for equation in jaxpr.eqns:
        if equation.primitive.name == "platform_index":
            continue  # Its `cond` is inlined as the default branch.
        if call := jaxpr_analysis.get_inner_jaxpr(equation):
            outputs = translate_jaxpr(builder, call[0], *map(get_value, call[1]))
        else:
            try:
                outputs = _translate_equation(builder, equation, *map(get_value, equation.invars))
            except UnsupportedError as error:
                primitive = f"{equation.primitive.name!r} {error}".strip()
                raise UserError(
                    f"Cannot export to ONNX: the JAX primitive {primitive} is not supported."
                    " Export the model as safetensors instead."
                ) from error
        values.update(zip(equation.outvars, outputs, strict=True))
    return list(map(get_value, jaxpr.jaxpr.outvars))


def _translate_equation(
    builder: GraphBuilder, equation: core.JaxprEqn, *inputs: Value
) -> list[Value]:
    primitive = equation.primitive
    if primitive.name in _IDENTITY_PRIMITIVES:
        return list(inputs)
    if not equation.outvars:  # A side effect, such as a callback.
        raise UnsupportedError
    if _is_constant(equation, inputs):
        result = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
        return list(result) if primitive.multiple_results else [result]
    if primitive.name == "scan":
        return _unroll_scan(builder, equation, inputs)
    output: Any = equation.outvars[0].aval
    if not primitive.multiple_results and 0 in output.shape:
        # `jnp.pad` creates empty arrays, and Reshape interprets a size of 0 as "unchanged".
        zero = np.zeros((), output.dtype)
        return [builder.add_node("Expand", zero, builder.add_vector(output.shape))]
    for module in (elementwise, array_ops, contractions):
        if (result := module.translate_equation(builder, equation, *inputs)) is not None:
            return result if primitive.multiple_results else [result]
    raise UnsupportedError


def _is_constant(equation: core.JaxprEqn, inputs: tuple[Value, ...]) -> bool:
    """Returns whether `equation` depends on neither the input nor the batch size."""
    sizes = [size for output in equation.outvars for size in jaxpr_analysis.get_shape(output)]
    return not (
        any(isinstance(value, str) for value in inputs)
        or any(map(is_symbolic_dim, sizes))
        or equation.primitive.name == "dim_as_value"
    )


def _unroll_scan(
    builder: GraphBuilder, equation: core.JaxprEqn, inputs: tuple[Value, ...]
) -> list[Value]:
    params = equation.params
    if is_symbolic_dim(params["length"]):
        raise UnsupportedError("over the batch axis")
    if "ft_in" in params:
        constant_count, carry_count, _ = map(len, params["ft_in"].unpack())
    else:  # Earlier JAX releases.
        constant_count, carry_count = params["num_consts"], params["num_carry"]
    constants, carry = inputs[:constant_count], list(inputs[constant_count:][:carry_count])
    sequences, step_outputs = inputs[constant_count + carry_count :], {}
    for index in range(params["length"])[:: -1 if params["reverse"] else 1]:
        elements = [
            builder.add_node("Gather", x, np.array(index)) if isinstance(x, str) else x[index]
            for x in sequences
        ]
        outputs = translate_jaxpr(builder, params["jaxpr"], *constants, *carry, *elements)
        carry, step_outputs[index] = outputs[:carry_count], outputs[carry_count:]
    columns = zip(*(step_outputs[index] for index in sorted(step_outputs)), strict=True)
    return [*carry, *(array_ops.add_stack(builder, column, 0) for column in columns)]
