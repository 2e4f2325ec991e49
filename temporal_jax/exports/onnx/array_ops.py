"""ONNX translations of primitives that create, rearrange or index arrays."""

import itertools
from collections.abc import Sequence

import numpy as np
from jax import lax
from jax.export import is_symbolic_dim
from jax.extend import core

from temporal_jax.exports.onnx.builder import Dimension, GraphBuilder, UnsupportedError, Value
from temporal_jax.runtime import jaxpr_analysis

_MAX_INDEX = np.iinfo(np.int64).max


def translate_equation(
    builder: GraphBuilder, equation: core.JaxprEqn, *inputs: Value
) -> Value | list[Value] | None:
    """Returns the outputs of `equation`, or None if its primitive is not an array operation."""
    params, output_shape = equation.params, jaxpr_analysis.get_shape(equation.outvars[0])
    shape = jaxpr_analysis.get_shape(equation.invars[0]) if inputs else ()
    match equation.primitive.name, inputs:
        case "dim_as_value", _:
            size = builder.add_reshape(builder.add_vector([params["dim"]]), ())
            return builder.add_cast(size, equation.outvars[0].aval.dtype)  # type: ignore[attr-defined]
        case "iota", _:
            axis = params["dimension"]
            size = builder.add_reshape(builder.add_vector([output_shape[axis]]), ())
            int64_range = builder.add_node("Range", np.array(0), size, np.array(1))
            iota = builder.add_cast(int64_range, params["dtype"])
            return _add_broadcast(builder, iota, {axis: output_shape[axis]}, output_shape)
        case "broadcast_in_dim", [x]:
            sizes = dict(zip(params["broadcast_dimensions"], shape, strict=True))
            return _add_broadcast(builder, x, sizes, output_shape)
        case "reshape", [x]:
            x = builder.add_transpose(x, params["dimensions"] or ())
            return builder.add_reshape(x, output_shape)
        case "squeeze", [x]:
            return builder.add_reshape(x, output_shape)
        case "transpose", [x]:
            return builder.add_transpose(x, params["permutation"])
        case "tile", [x]:
            return builder.add_node("Tile", x, builder.add_vector(params["reps"]))
        case "concatenate", _:
            shapes = map(jaxpr_analysis.get_shape, equation.invars)
            nonempty = itertools.compress(inputs, (0 not in sizes for sizes in shapes))
            return builder.add_node("Concat", *nonempty, axis=params["dimension"])
        case "stack", _:
            return add_stack(builder, inputs, params["axis"])
        case "unstack", [x]:
            return [
                builder.add_node("Gather", x, np.array(i), axis=params["axis"])
                for i in range(len(equation.outvars))
            ]
        case "split", [x]:
            offsets = itertools.accumulate(params["sizes"], initial=0)
            return [
                builder.add_node("Slice", x, *map(builder.add_vector, ([a], [b], [params["axis"]])))
                for a, b in itertools.pairwise(offsets)
            ]
        case "rev", [x]:
            axes = params["dimensions"]
            bounds = [-1] * len(axes), [-_MAX_INDEX] * len(axes), axes, [-1] * len(axes)
            return builder.add_node("Slice", x, *map(builder.add_vector, bounds))
        case "pad", [x, fill_value]:
            return add_padding(builder, x, shape, params["padding_config"], fill_value)
        case "slice", [x]:
            ends = _get_static_ends(params["limit_indices"], shape)
            return builder.add_slice(x, params["start_indices"], ends, params["strides"])
        case "dynamic_slice", [x, *starts]:
            return _add_window(builder, x, shape, list(map(_get_indices, starts)), output_shape)
        case "gather", [x, indices]:
            return _translate_gather(builder, equation, x, _get_indices(indices))
    return None


def add_stack(builder: GraphBuilder, arrays: Sequence[Value], axis: int) -> Value:
    expanded = [builder.add_node("Unsqueeze", x, builder.add_vector([axis])) for x in arrays]
    return builder.add_node("Concat", *expanded, axis=axis)


def add_padding(
    builder: GraphBuilder,
    x: Value,
    shape: Sequence[Dimension],
    padding: Sequence[tuple[Dimension, Dimension, int]],
    fill_value: Value,
) -> Value:
    """Implements `lax.pad`: `padding` is (low, high, interior) per axis; negative amounts crop."""
    sizes = list(shape)
    for axis, (_, _, interior) in enumerate(padding):
        if interior:  # Append `interior` values to every element along `axis`.
            x = builder.add_reshape(x, [*sizes[: axis + 1], 1, *sizes[axis + 1 :]])
            pads = np.zeros((2, len(sizes) + 1), np.int64)
            pads[1, axis + 1] = interior
            sizes[axis] *= interior + 1
            x = builder.add_reshape(builder.add_node("Pad", x, pads.ravel(), fill_value), sizes)
    lows = [low for low, _, _ in padding]
    highs = [high - interior for _, high, interior in padding]  # The last element has no interior.
    return builder.add_node("Pad", x, builder.add_vector(lows + highs), fill_value)


def _add_broadcast(
    builder: GraphBuilder, x: Value, sizes: dict[int, Dimension], output_shape: Sequence[Dimension]
) -> Value:
    """Broadcasts `x`, whose axes are the output axes in `sizes`, to `output_shape`."""
    aligned_shape = [sizes.get(axis, 1) for axis in range(len(output_shape))]
    x = builder.add_reshape(x, aligned_shape)
    counts = [1 if a == b else b for a, b in zip(aligned_shape, output_shape, strict=True)]
    if all(count == 1 for count in counts):
        return x
    return builder.add_node("Expand", x, builder.add_vector(counts))


def _get_indices(indices: Value) -> np.ndarray:
    if isinstance(indices, str):
        raise UnsupportedError("with indices that depend on the input or the batch size")
    return np.asarray(indices, np.int64)


def _get_static_ends(ends: Sequence[Dimension], shape: Sequence[Dimension]) -> list[Dimension]:
    """Replaces each end that equals its axis size, which may be symbolic, with a constant."""
    return [_MAX_INDEX if end == size else end for end, size in zip(ends, shape, strict=True)]


def _add_window(
    builder: GraphBuilder,
    x: Value,
    shape: Sequence[Dimension],
    starts: Sequence[np.ndarray | int],
    sizes: Sequence[Dimension],
) -> Value:
    """Slices `sizes` elements at `starts`, which are clamped to the bounds as XLA does."""
    limits = [total - size for total, size in zip(shape, sizes, strict=True)]
    clamped = [
        limit.min(max(int(start), 0)) if is_symbolic_dim(limit) else np.clip(start, 0, limit).item()
        for start, limit in zip(starts, limits, strict=True)
    ]
    ends = [start + size for start, size in zip(clamped, sizes, strict=True)]
    return builder.add_slice(x, clamped, _get_static_ends(ends, shape))


def _translate_gather(
    builder: GraphBuilder, equation: core.JaxprEqn, x: Value, indices: np.ndarray
) -> Value:
    """Translates a gather at constant `indices`. Slices of symbolic shapes trace to these."""
    numbers, sizes = equation.params["dimension_numbers"], equation.params["slice_sizes"]
    shape, output_shape = map(jaxpr_analysis.get_shape, (equation.invars[0], equation.outvars[0]))
    if numbers.operand_batching_dims:
        raise UnsupportedError("with batching dimensions")
    starts = dict(zip(numbers.start_index_map, np.moveaxis(indices, -1, 0), strict=True))
    limits = {axis: shape[axis] - sizes[axis] for axis in starts}
    if equation.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP and any(
        is_symbolic_dim(limit) or np.any((starts[axis] < 0) | (starts[axis] > limit))
        for axis, limit in limits.items()
    ):
        raise UnsupportedError("with indices that can be out of bounds")
    if indices.ndim == 1:
        window_starts = [starts.get(axis, 0) for axis in range(len(shape))]
        return builder.add_reshape(
            _add_window(builder, x, shape, window_starts, sizes), output_shape
        )

    # Slice the axes that are not indexed, and list every coordinate of the others for GatherND.
    indexed = [axis for axis in starts if not (is_symbolic_dim(sizes[axis]) and limits[axis] == 0)]
    if any(is_symbolic_dim(shape[axis]) for axis in indexed):
        raise UnsupportedError("with an index array on the batch axis")
    others = [axis for axis in range(len(shape)) if axis not in indexed]
    ends = [total if axis in indexed else sizes[axis] for axis, total in enumerate(shape)]
    x = builder.add_slice(x, [0] * len(shape), _get_static_ends(ends, shape))
    corners = np.stack([np.clip(starts[axis], 0, limits[axis]) for axis in indexed], -1)
    offsets = np.moveaxis(np.indices([sizes[axis] for axis in indexed]), 0, -1)
    coordinates = corners.reshape(*indices.shape[:-1], *[1] * len(indexed), -1) + offsets
    x = builder.add_node("GatherND", builder.add_transpose(x, indexed + others), coordinates)

    # The axes of `x` are now those of `indices`, then `indexed`, then `others`.
    retained = [axis for axis in indexed + others if axis not in numbers.collapsed_slice_dims]
    x = builder.add_reshape(x, [*indices.shape[:-1], *(sizes[axis] for axis in retained)])
    offset_axes = dict(zip(sorted(retained), numbers.offset_dims, strict=True))
    index_axes = [axis for axis in range(len(output_shape)) if axis not in numbers.offset_dims]
    return builder.add_transpose(x, np.argsort(index_axes + [offset_axes[a] for a in retained]))
