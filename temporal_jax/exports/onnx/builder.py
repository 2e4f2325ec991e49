"""Builds an ONNX graph whose shapes may depend on the batch size."""

import ast
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jax.export import is_symbolic_dim
from jax.typing import DTypeLike
from onnx import helper, numpy_helper

BATCH_DIMENSION = "batch"

# The name of a tensor in the graph, or a constant.
type Value = str | np.ndarray | jax.Array
# An integer, or a symbolic expression of the batch size.
type Dimension = Any


class UnsupportedError(Exception):
    """A primitive has no ONNX translation. The message names the unsupported variant, if any."""


def get_export_dtype(dtype: DTypeLike) -> np.dtype:
    """Returns `dtype`, or float32 for bfloat16, which few ONNX runtimes implement."""
    return np.dtype(np.float32 if dtype == jnp.bfloat16 else dtype)


def get_element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(get_export_dtype(dtype))


class GraphBuilder:
    """Accumulates the nodes and initializers of a graph with the single input `input_name`."""

    def __init__(self, input_name: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self._input_name = input_name
        self._tensor_names = map("v{}".format, itertools.count())
        self._dimensions: dict[str, Value] = {}
        # Keyed by `id`. Each entry references its constant, so that the `id` is not reused.
        self._constants: dict[int, tuple[Value, str]] = {}

    def add_node(self, op_type: str, *inputs: Value, **attributes: Any) -> str:
        """Adds a node, and returns the name of its output."""
        input_names, output_name = list(map(self._get_name, inputs)), next(self._tensor_names)
        self.nodes.append(helper.make_node(op_type, input_names, [output_name], **attributes))
        return output_name

    def add_output(self, name: str, value: Value) -> None:
        self.nodes.append(helper.make_node("Identity", [self._get_name(value)], [name]))

    def remove_unused(self, output_names: Iterable[str]) -> None:
        """Removes the nodes and initializers that `output_names` do not depend on."""
        used_names = set(output_names)
        for node in reversed(self.nodes):
            if node.output[0] in used_names:
                used_names.update(node.input)
        self.nodes = [node for node in self.nodes if node.output[0] in used_names]
        self.initializers = [tensor for tensor in self.initializers if tensor.name in used_names]

    def add_vector(self, sizes: Iterable[Dimension]) -> Value:
        """Returns an int64 vector of `sizes`. Symbolic sizes are computed from the input."""
        sizes = list(sizes)
        if not any(map(is_symbolic_dim, sizes)):
            return np.array(sizes, np.int64)
        expressions = [ast.parse(str(size).replace("^", "**"), mode="eval") for size in sizes]
        return self.add_node("Concat", *(self._add_dimension(e.body) for e in expressions), axis=0)

    def add_cast(self, x: Value, dtype: DTypeLike) -> Value:
        return self.add_node("Cast", x, to=get_element_type(dtype))

    def add_transpose(self, x: Value, permutation: Iterable[int]) -> Value:
        axes = list(map(int, permutation))
        if axes == sorted(axes):
            return x
        if not isinstance(x, str):
            return np.asarray(x).transpose(axes)
        return self.add_node("Transpose", x, perm=axes)

    def add_reshape(self, x: Value, shape: Sequence[Dimension]) -> Value:
        symbolic_count = sum(map(is_symbolic_dim, shape))
        if not symbolic_count and not isinstance(x, str):
            return np.asarray(x).reshape(shape)
        if symbolic_count == 1:  # Runtimes optimize constant shapes better.
            shape = [-1 if is_symbolic_dim(size) else size for size in shape]
        return self.add_node("Reshape", x, self.add_vector(shape))

    def add_slice(
        self,
        x: Value,
        starts: Sequence[Dimension],
        ends: Sequence[Dimension],
        steps: Sequence[int] | None = None,
    ) -> Value:
        """Slices the first `len(starts)` axes of `x`."""
        bounds = starts, ends, range(len(starts)), steps or [1] * len(starts)
        return self.add_node("Slice", x, *map(self.add_vector, bounds))

    def _add_dimension(self, expression: ast.expr) -> Value:
        """Evaluates the printed form of a symbolic dimension, which is Python syntax."""
        key = ast.unparse(expression)
        if key not in self._dimensions:
            self._dimensions[key] = self._translate_dimension(expression)
        return self._dimensions[key]

    def _translate_dimension(self, expression: ast.expr) -> Value:
        match expression:
            case ast.Constant(int(size)):
                return np.array([size], np.int64)
            case ast.Name():
                return self.add_node("Shape", self._input_name, end=1)
            case ast.UnaryOp(ast.USub(), operand):
                return self.add_node("Neg", self._add_dimension(operand))
            case ast.BinOp(left, operator, right):
                op_type = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Pow: "Pow"}
                operands = map(self._add_dimension, (left, right))
                return self.add_node(op_type[type(operator)], *operands)
            case ast.Call(ast.Name("floordiv"), arguments):
                dividend, divisor = map(self._add_dimension, arguments)
                multiple = self.add_node("Sub", dividend, self.add_node("Mod", dividend, divisor))
                return self.add_node("Div", multiple, divisor)  # Div alone rounds toward zero.
            case ast.Call(ast.Name("min" | "max" | "mod" as function), arguments):
                return self.add_node(function.title(), *map(self._add_dimension, arguments))
        raise UnsupportedError(f"with the dimension {ast.unparse(expression)}")

    def _get_name(self, value: Value) -> str:
        """Returns the tensor name of `value`. A constant becomes an initializer on first use."""
        if isinstance(value, str):
            return value
        if id(value) not in self._constants:
            array, name = np.asarray(value, get_export_dtype(value.dtype)), next(self._tensor_names)
            self.initializers.append(numpy_helper.from_array(array, name))
            self._constants[id(value)] = value, name
        return self._constants[id(value)][1]
