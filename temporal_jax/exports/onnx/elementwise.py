"""ONNX translations of elementwise primitives."""

from typing import Any

import numpy as np
from jax.extend import core

from temporal_jax.exports.onnx.builder import GraphBuilder, UnsupportedError, Value

_OP_TYPES = {
    "abs": "Abs",
    "add": "Add",
    "ceil": "Ceil",
    "cos": "Cos",
    "div": "Div",
    "eq": "Equal",
    "erf": "Erf",
    "exp": "Exp",
    "floor": "Floor",
    "ge": "GreaterOrEqual",
    "gt": "Greater",
    "le": "LessOrEqual",
    "log": "Log",
    "logistic": "Sigmoid",
    "lt": "Less",
    "max": "Max",
    "min": "Min",
    "mul": "Mul",
    "neg": "Neg",
    "pow": "Pow",
    "sign": "Sign",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "sub": "Sub",
    "tanh": "Tanh",
}


def translate_equation(
    builder: GraphBuilder, equation: core.JaxprEqn, *inputs: Value
) -> Value | None:
    """Returns the output of `equation`, or None if its primitive is not elementwise."""
    add_node = builder.add_node
    dtypes = [variable.aval.dtype for variable in equation.invars]  # type: ignore[attr-defined]

    def create_scalar(value: Any) -> np.ndarray:
        return np.array(value, dtypes[0])

    match equation.primitive.name, inputs:
        case name, _ if name in _OP_TYPES:
            return add_node(_OP_TYPES[name], *inputs)
        case "and" | "or" | "xor" | "not" as name, _:
            if dtypes[0] != np.bool_:
                raise UnsupportedError("on integers")
            return add_node(name.title(), *inputs)
        case "ne", _:
            return add_node("Not", add_node("Equal", *inputs))
        case "rem", _:
            return add_node("Mod", *inputs, fmod=1)
        case "square", [x]:
            return add_node("Mul", x, x)
        case "integer_pow", [x]:
            return add_node("Pow", x, np.array(equation.params["y"], np.float32))
        case "rsqrt", [x]:
            return add_node("Reciprocal", add_node("Sqrt", x))
        case "erfc", [x]:
            return add_node("Sub", create_scalar(1), add_node("Erf", x))
        case "expm1", [x]:
            return add_node("Sub", add_node("Exp", x), create_scalar(1))
        case "log1p", [x]:
            return add_node("Log", add_node("Add", x, create_scalar(1)))
        case "is_finite", [x]:
            return add_node("Less", add_node("Abs", x), create_scalar(np.inf))
        case "clamp", [minimum, x, maximum]:
            return add_node("Min", add_node("Max", x, minimum), maximum)
        case "convert_element_type", [x]:
            return builder.add_cast(x, equation.params["new_dtype"])
        case "select_n", [predicate, if_false, if_true] if dtypes[0] == np.bool_:
            if dtypes[1] != np.bool_:
                return add_node("Where", predicate, if_true, if_false)
            # onnxruntime does not implement Where for booleans.
            otherwise = add_node("And", add_node("Not", predicate), if_false)
            return add_node("Or", add_node("And", predicate, if_true), otherwise)
    return None
