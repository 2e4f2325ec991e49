"""ONNX translations of reductions, matrix products, convolutions and pooling."""

import math
from collections.abc import Sequence

import numpy as np
from jax.extend import core

from temporal_jax.exports.onnx.array_ops import add_padding
from temporal_jax.exports.onnx.builder import (
    GraphBuilder,
    UnsupportedError,
    Value,
    get_export_dtype,
)
from temporal_jax.runtime import jaxpr_analysis

_REDUCTION_OP_TYPES = {
    "reduce_max": "ReduceMax",
    "reduce_min": "ReduceMin",
    "reduce_prod": "ReduceProd",
}
_MAX_POOLING_RANK = 3


def translate_equation(
    builder: GraphBuilder, equation: core.JaxprEqn, *inputs: Value
) -> Value | None:
    """Returns the output of `equation`, or None if its primitive is not a contraction."""
    params, add_node = equation.params, builder.add_node
    match equation.primitive.name, inputs:
        case name, [x] if name.startswith("reduce_") and params.get("axes") == ():
            return x  # ONNX would reduce over all axes.
        case "reduce_sum", [x]:
            return add_node("ReduceSum", x, builder.add_vector(params["axes"]), keepdims=0)
        case name, [x] if name in _REDUCTION_OP_TYPES:
            return add_node(_REDUCTION_OP_TYPES[name], x, axes=params["axes"], keepdims=0)
        case "reduce_and" | "reduce_or" as name, [x] if _get_dtype(equation) == np.bool_:
            op_type = "ReduceMin" if name == "reduce_and" else "ReduceMax"
            x = add_node(op_type, builder.add_cast(x, np.int32), axes=params["axes"], keepdims=0)
            return builder.add_cast(x, np.bool_)
        case "argmax" | "argmin" as name, [x]:
            op_type = "ArgMax" if name == "argmax" else "ArgMin"
            x = add_node(op_type, x, axis=params["axes"][0], keepdims=0)
            return builder.add_cast(x, params["index_dtype"])
        case "cumsum", [x]:
            return add_node("CumSum", x, np.array(params["axis"]), reverse=int(params["reverse"]))
        case "dot_general", _:
            return _translate_dot_general(
                builder, equation, *_cast_inputs(builder, equation, inputs)
            )
        case "conv_general_dilated", _:
            return _translate_convolution(
                builder, equation, *_cast_inputs(builder, equation, inputs)
            )
        case "reduce_window_max", [x]:
            return _translate_pooling(builder, equation, x, "MaxPool")
        case "reduce_window_min", [x]:
            x = _translate_pooling(builder, equation, add_node("Neg", x), "MaxPool")
            return add_node("Neg", x)
        case "reduce_window_sum", [x]:
            window_size = np.array(math.prod(params["window_dimensions"]), _get_dtype(equation))
            x = _translate_pooling(builder, equation, x, "AveragePool")
            return add_node("Mul", x, window_size)
    return None


def _get_dtype(equation: core.JaxprEqn) -> np.dtype:
    return equation.outvars[0].aval.dtype  # type: ignore[attr-defined]


def _cast_inputs(
    builder: GraphBuilder, equation: core.JaxprEqn, inputs: Sequence[Value]
) -> list[Value]:
    """Casts `inputs` to the output dtype of `equation`, because ONNX requires equal dtypes."""
    dtype = _get_dtype(equation)
    return [
        x if variable.aval.dtype == dtype else builder.add_cast(x, dtype)  # type: ignore[attr-defined]
        for x, variable in zip(inputs, equation.invars, strict=True)
    ]


def _translate_dot_general(
    builder: GraphBuilder, equation: core.JaxprEqn, lhs: Value, rhs: Value
) -> Value:
    """Rearranges the operands to [*batch, rows, inner] and [*batch, inner, columns] for MatMul."""
    (lhs_inner, rhs_inner), (lhs_batch, rhs_batch) = equation.params["dimension_numbers"]
    lhs_shape, rhs_shape = map(jaxpr_analysis.get_shape, equation.invars)
    row_axes = [axis for axis in range(len(lhs_shape)) if axis not in (*lhs_inner, *lhs_batch)]
    column_axes = [axis for axis in range(len(rhs_shape)) if axis not in (*rhs_inner, *rhs_batch)]
    lhs = builder.add_transpose(lhs, [*lhs_batch, *row_axes, *lhs_inner])
    rhs = builder.add_transpose(rhs, [*rhs_batch, *rhs_inner, *column_axes])
    if len(lhs_inner) == len(column_axes) == 1 and (len(row_axes) == 1 or not lhs_batch):
        return builder.add_node("MatMul", lhs, rhs)
    batch_shape = [lhs_shape[axis] for axis in lhs_batch]
    row_count = math.prod(lhs_shape[axis] for axis in row_axes)
    inner_size = math.prod(lhs_shape[axis] for axis in lhs_inner)
    column_count = math.prod(rhs_shape[axis] for axis in column_axes)
    lhs = builder.add_reshape(lhs, [*batch_shape, row_count, inner_size])
    rhs = builder.add_reshape(rhs, [*batch_shape, inner_size, column_count])
    product = builder.add_node("MatMul", lhs, rhs)
    return builder.add_reshape(product, jaxpr_analysis.get_shape(equation.outvars[0]))


def _translate_convolution(
    builder: GraphBuilder, equation: core.JaxprEqn, x: Value, kernel: Value
) -> Value:
    """Convolves in ONNX's channels-first layout. Runtimes cancel the transposes between layers."""
    params = equation.params
    numbers, padding = params["dimension_numbers"], np.array(params["padding"])
    if params["batch_group_count"] != 1:
        raise UnsupportedError(f"with batch_group_count={params['batch_group_count']}")
    x = builder.add_transpose(x, numbers.lhs_spec)
    if max(params["lhs_dilation"]) > 1 or padding.min() < 0:  # Conv supports neither.
        shape = [jaxpr_analysis.get_shape(equation.invars[0])[axis] for axis in numbers.lhs_spec]
        spatial_padding = [
            (low, high, dilation - 1)
            for (low, high), dilation in zip(params["padding"], params["lhs_dilation"], strict=True)
        ]
        zero = np.zeros((), _get_dtype(equation))
        x = add_padding(builder, x, shape, [(0, 0, 0), (0, 0, 0), *spatial_padding], zero)
        padding = np.zeros_like(padding)
    x = builder.add_node(
        "Conv",
        x,
        builder.add_transpose(kernel, numbers.rhs_spec),
        pads=padding.ravel("F").tolist(),
        strides=params["window_strides"],
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return builder.add_transpose(x, np.argsort(numbers.out_spec))


def _translate_pooling(
    builder: GraphBuilder, equation: core.JaxprEqn, x: Value, op_type: str
) -> Value:
    params = equation.params
    window, strides = np.array(params["window_dimensions"]), np.array(params["window_strides"])
    padding, shape = np.array(params["padding"]), jaxpr_analysis.get_shape(equation.invars[0])
    if max(*params["base_dilation"], *params["window_dilation"]) > 1:
        raise UnsupportedError("with dilation")
    if not np.issubdtype(get_export_dtype(_get_dtype(equation)), np.floating):
        raise UnsupportedError(f"on {_get_dtype(equation)}")
    if np.any((padding < 0) | (padding >= window[:, None])):  # ONNX pooling supports neither.
        fill_value = np.array(-np.inf if op_type == "MaxPool" else 0, _get_dtype(equation))
        padding_config = [(low, high, 0) for low, high in params["padding"]]
        x = add_padding(builder, x, shape, padding_config, fill_value)
        shape = tuple(size + sum(pair) for size, pair in zip(shape, params["padding"], strict=True))
        padding = np.zeros_like(padding)
    is_pooled = (window > 1) | (strides > 1)
    if not is_pooled.any():
        return x
    if len(shape) <= _MAX_POOLING_RANK + 2 and not is_pooled[[0, -1]].any():
        is_pooled[1:-1] = True  # Use the convolutions' layout, so that the transposes cancel.
    pooled, others = np.flatnonzero(is_pooled).tolist(), np.flatnonzero(~is_pooled).tolist()
    if len(pooled) > _MAX_POOLING_RANK:
        raise UnsupportedError(f"over {len(pooled)} axes")
    x = builder.add_transpose(x, others + pooled)
    if len(others) != 2:  # ONNX requires one batch axis and one channel axis.
        row_count = math.prod(shape[axis] for axis in others)
        x = builder.add_reshape(x, [row_count, 1, *(shape[axis] for axis in pooled)])
    x = builder.add_node(
        op_type,
        x,
        kernel_shape=window[pooled].tolist(),
        strides=strides[pooled].tolist(),
        pads=padding[pooled].ravel("F").tolist(),
        **({"count_include_pad": 1} if op_type == "AveragePool" else {}),
    )
    if len(others) != 2:
        output_shape = jaxpr_analysis.get_shape(equation.outvars[0])
        x = builder.add_reshape(x, [output_shape[axis] for axis in others + pooled])
    return builder.add_transpose(x, np.argsort(others + pooled))
