"""Operation, memory and communication counts of a jaxpr, as an accelerator would run it."""

import collections
import itertools
import math
from typing import NamedTuple

from jax.extend import core

# Primitives that run an inner jaxpr once, and the parameter that holds it.
_CALL_PRIMITIVES = {
    **dict.fromkeys(["jit", "remat2", "checkpoint", "shard_map"], "jaxpr"),
    **dict.fromkeys(["closed_call", "custom_jvp_call", "custom_vjp_call"], "call_jaxpr"),
}
_UNFUSED = {"conv_general_dilated", "dot_general", "reduce_window_max", "select_and_scatter_add"}


def get_inner_jaxpr(equation: core.JaxprEqn) -> tuple[core.ClosedJaxpr, list] | None:
    """Returns the inner jaxpr of `equation` and its arguments, or None if it is not a call."""
    name, params, arguments = equation.primitive.name, equation.params, list(equation.invars)
    if name == "cond" and params.get("branches_platforms"):
        return params["branches"][-1], arguments[1:]  # The last branch is the default.
    if name not in _CALL_PRIMITIVES:
        return None
    inner = params[_CALL_PRIMITIVES[name]]
    return (inner if hasattr(inner, "consts") else core.ClosedJaxpr(inner, ())), arguments


class Operation(NamedTuple):
    """A primitive operation. `inputs` and `outputs` are value IDs, unique in the whole graph."""

    equation: core.JaxprEqn
    repeat_count: int
    inputs: list[int]
    outputs: list[int]


def list_operations(graph: core.ClosedJaxpr) -> list[Operation]:
    """Returns each primitive operation in order, with calls inlined and loop bodies listed once."""
    results, new_ids = [], itertools.count()

    def visit_jaxpr(graph: core.ClosedJaxpr, arguments: list[int], repeat_count: int) -> list[int]:
        value_ids: dict[int, int] = collections.defaultdict(lambda: next(new_ids))
        value_ids.update(zip(map(id, graph.jaxpr.invars), arguments, strict=True))
        for equation in graph.eqns:
            inner, variables = get_inner_jaxpr(equation) or (None, list(equation.invars))
            inputs = [value_ids[id(variable)] for variable in variables]
            if inner:
                outputs = visit_jaxpr(inner, inputs, repeat_count)
            elif equation.primitive.name == "scan":
                inner_count = repeat_count * equation.params["length"]
                outputs = visit_jaxpr(equation.params["jaxpr"], inputs, inner_count)
            else:
                outputs = [next(new_ids) for _ in equation.outvars]
                results.append(Operation(equation, repeat_count, inputs, outputs))
            value_ids.update(zip(map(id, equation.outvars), outputs, strict=True))
        return [value_ids[id(variable)] for variable in graph.jaxpr.outvars]

    visit_jaxpr(graph, [next(new_ids) for _ in graph.jaxpr.invars], 1)
    return results


def count_multiply_adds(graph: core.ClosedJaxpr) -> int:
    """Counts the multiply-adds of all convolutions and matrix products, including padding."""
    total = 0
    for equation, repeat_count, *_ in list_operations(graph):
        name, params = equation.primitive.name, equation.params
        if name == "dot_general":
            contracted_axes = params["dimension_numbers"][0][0]
            term_count = math.prod(get_shape(equation.invars[0])[axis] for axis in contracted_axes)
        elif name == "conv_general_dilated":
            kernel, layout = get_shape(equation.invars[1]), params["dimension_numbers"]
            # Exclude the zeros that dilate the input in the gradient of a strided convolution.
            term_count = math.prod(kernel) / kernel[layout.rhs_spec[0]]
            term_count /= math.prod(params["lhs_dilation"])
        else:
            continue
        total += round(repeat_count * term_count * math.prod(get_shape(equation.outvars[0])))
    return total


def estimate_peak_bytes(graph: core.ClosedJaxpr) -> int:
    """Estimates the peak memory of the intermediate values in `graph`.

    It assumes that the compiler materializes only the operands and results of convolutions, matrix
    products and pools, and recomputes other values from them.
    """
    ops = list_operations(graph)
    unfused = (op for op in ops if op.equation.primitive.name in _UNFUSED)
    stored = {value_id for op in unfused for value_id in op.inputs + op.outputs}
    sources: dict[int, set[int]] = {}
    last_use: dict[int, int] = {}
    sizes, first_use = {}, {}
    for index, op in enumerate(ops):
        live = set().union(*(sources.get(value_id, ()) for value_id in op.inputs))
        last_use |= dict.fromkeys(live, index)
        for value_id, variable in zip(op.outputs, op.equation.outvars, strict=True):
            if value_id in stored:
                sources[value_id], sizes[value_id] = {value_id}, _count_bytes(variable)
                first_use[value_id] = last_use[value_id] = index
            else:  # A much smaller result, such as a mean, does not keep its sources alive.
                sources[value_id] = {n for n in live if sizes[n] <= 8 * _count_bytes(variable)}
    deltas = [0] * (len(ops) + 1)
    for value_id, size in sizes.items():
        deltas[first_use[value_id]] += size
        deltas[last_use[value_id] + 1] -= size
    return max(itertools.accumulate(deltas))


def count_bytes_sent(graph: core.ClosedJaxpr, device_count: int) -> int:
    """Counts the bytes that each of `device_count` devices sends, assuming ring collectives."""
    fraction = (device_count - 1) / device_count
    factors = {"psum": 2 * fraction, "all_gather": device_count - 1, "reduce_scatter": fraction}
    total = 0.0
    for equation, repeat_count, *_ in list_operations(graph):
        if factor := factors.get(equation.primitive.name):
            total += repeat_count * factor * sum(map(_count_bytes, equation.invars))
    return round(total)


def _count_bytes(variable: core.Var | core.Literal) -> int:
    return math.prod(get_shape(variable)) * variable.aval.dtype.itemsize  # type: ignore[attr-defined]


def get_shape(variable: core.Var | core.Literal) -> tuple[int, ...]:
    return variable.aval.shape  # type: ignore[attr-defined]
