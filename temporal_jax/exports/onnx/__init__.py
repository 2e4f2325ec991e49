"""Converts JAX functions to ONNX models with a dynamic batch size.

The existing converter, jax2onnx, requires an older Orbax than this package does.
"""

from collections.abc import Callable, Mapping
from typing import IO

import jax
import onnx
from jax.extend import core
from onnx import helper

from data_pipelines.errors import UserError
from temporal_jax.exports.onnx.builder import BATCH_DIMENSION, GraphBuilder, get_element_type
from temporal_jax.exports.onnx.interpreter import translate_jaxpr
from temporal_jax.storage.output_files import PRODUCER

_OPSET_VERSION, _IR_VERSION = 17, 8


class StaticBatchSizeError(UserError):
    """A function cannot be traced with a symbolic batch size."""


def convert_to_onnx(
    function: Callable[[jax.Array], Mapping[str, jax.Array]],
    input_name: str,
    example: jax.ShapeDtypeStruct,
) -> onnx.ModelProto:
    """Converts `function` to an ONNX model. Values in bfloat16 become float32.

    Args:
        function: Maps a batch to named outputs.
        input_name: The name of the model's input.
        example: The shape and dtype of one example of the batch.

    Raises:
        UserError: `function` uses an unsupported primitive, requires a static batch size, or has
            more than 2 GiB of weights.
    """
    batch_shape = (*jax.export.symbolic_shape(BATCH_DIMENSION), *example.shape)
    batch = jax.ShapeDtypeStruct(batch_shape, example.dtype)
    try:
        jaxpr, outputs = jax.make_jaxpr(function, return_shape=True)(batch)
    except (core.InconclusiveDimensionOperation, TypeError) as error:
        # Python raises the TypeError where it needs an integer, as in `len(x)` and `range(size)`.
        if isinstance(error, TypeError) and type(batch_shape[0]).__name__ not in str(error):
            raise
        raise StaticBatchSizeError(
            "Cannot export to ONNX: the model requires a static batch size"
            f" ({str(error).splitlines()[0]}). Export it as safetensors instead."
        ) from error
    builder = GraphBuilder(input_name)
    values = translate_jaxpr(builder, jaxpr, input_name)
    results = jax.tree.unflatten(jax.tree.structure(outputs), values)
    for output_name, value in results.items():
        builder.add_output(output_name, value)
    builder.remove_unused(results)
    byte_count = sum(tensor.ByteSize() for tensor in builder.initializers)
    if byte_count > onnx.checker.MAXIMUM_PROTOBUF:
        raise UserError(
            f"Cannot export to ONNX: {byte_count / 2**30:.1f} GiB of weights exceed the format's"
            " limit of 2 GiB. Export the model as safetensors instead."
        )
    graph = helper.make_graph(
        builder.nodes,
        "temporal_jax",
        [_create_value_info(input_name, batch)],
        [_create_value_info(*output) for output in outputs.items()],
        builder.initializers,
    )
    return helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OPSET_VERSION)],
        ir_version=_IR_VERSION,
        producer_name=PRODUCER,
    )


def is_export(stream: IO[bytes]) -> bool:
    """Returns whether the ONNX model in `stream` was written by this package."""
    return onnx.load_model_from_string(stream.read()).producer_name == PRODUCER


def _create_value_info(name: str, array: jax.ShapeDtypeStruct) -> onnx.ValueInfoProto:
    shape = [str(size) if jax.export.is_symbolic_dim(size) else size for size in array.shape]
    return helper.make_tensor_value_info(name, get_element_type(array.dtype), shape)
