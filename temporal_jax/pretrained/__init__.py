"""Published models from the Hugging Face Hub or a local directory, as Flax variables."""

from temporal_jax.pretrained.files import is_pretrained, needs_download
from temporal_jax.pretrained.inflation import inflate_variables
from temporal_jax.pretrained.reading import PretrainedModel, read_pretrained

__all__ = [
    "PretrainedModel",
    "inflate_variables",
    "is_pretrained",
    "needs_download",
    "read_pretrained",
]
