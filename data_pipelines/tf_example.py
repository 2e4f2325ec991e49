"""`tf.Example` messages, without TensorFlow or TFDS.

Importing TFDS replaces `builtins.__import__` while it runs, which corrupts the imports of other
threads. Loader threads parse records, so this module declares the message itself.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf import descriptor_pb2, message_factory, text_format

Values = Sequence[bytes] | Sequence[int] | Sequence[float]
_SCHEMA = """
name: "example.proto" syntax: "proto3"
message_type {
  name: "BytesList" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES }
}
message_type {
  name: "FloatList" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT }
}
message_type {
  name: "Int64List" field { name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64 }
}
message_type {
  name: "Feature" oneof_decl { name: "kind" }
  field { name: "bytes_list" number: 1 type_name: "BytesList" oneof_index: 0 }
  field { name: "float_list" number: 2 type_name: "FloatList" oneof_index: 0 }
  field { name: "int64_list" number: 3 type_name: "Int64List" oneof_index: 0 }
}
message_type {
  name: "Features"
  field { name: "feature" number: 1 label: LABEL_REPEATED type_name: "FeatureEntry" }
  nested_type {
    name: "FeatureEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_STRING }
    field { name: "value" number: 2 type_name: "Feature" }
  }
}
message_type { name: "Example" field { name: "features" number: 1 type_name: "Features" } }
"""
_Example: Any = message_factory.GetMessages(
    [text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())]
)["Example"]


def parse_example(record: bytes) -> dict[str, Any]:
    """Returns each feature's list of values."""
    features = _Example.FromString(record).features.feature
    kinds = {key: feature.WhichOneof("kind") for key, feature in features.items()}
    return {key: getattr(features[key], kind).value if kind else [] for key, kind in kinds.items()}


def serialize_example(features: Mapping[str, Values]) -> bytes:
    example = _Example()
    for key, values in features.items():
        kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(values[0])]
        getattr(example.features.feature[key], kind).value.extend(values)
    return example.SerializeToString(deterministic=True)
