"""Methods, by the name of their config section."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from data_pipelines.errors import UserError
from temporal_jax.methods.autoencoder import MixedAutoencoder
from temporal_jax.methods.base import Method
from temporal_jax.methods.byol import BYOL
from temporal_jax.methods.cep import CEP
from temporal_jax.methods.cep_authors import CEPAuthors
from temporal_jax.methods.coherence import Coherence
from temporal_jax.methods.combined import CombinedMethod
from temporal_jax.methods.cvrl import CVRL
from temporal_jax.methods.dpc import DPC
from temporal_jax.methods.prp import PRP
from temporal_jax.methods.rspnet import RSPNet
from temporal_jax.methods.supervised import Supervised
from temporal_jax.methods.video import VideoMethod

METHODS: dict[str, type[Any]] = {
    "cep": CEP,
    "cep_authors": CEPAuthors,
    "coherence": Coherence,
    "dpc": DPC,
    "prp": PRP,
    "rspnet": RSPNet,
    "byol": BYOL,
    "cvrl": CVRL,
    "finetune": Supervised,
    "mixed": MixedAutoencoder,
}
SHARED_SECTIONS = ("seed", "data", "clip", "optimizer", "train", "encoder", "augment", "scenes")
_RESERVED_SECTIONS = frozenset([*METHODS, *SHARED_SECTIONS])


def register(section: str, method: type[VideoMethod]) -> None:
    """Makes configs that have `section` train with `method`. A later call replaces it.

    Raises:
        ValueError: `section` is a built-in section, or is not an identifier.
        TypeError: `method` is not a subclass of `VideoMethod`.
    """
    if section in _RESERVED_SECTIONS or not section.isidentifier():
        raise ValueError(f"section={section!r} is reserved, or is not an identifier.")
    if not (isinstance(method, type) and issubclass(method, VideoMethod)):
        raise TypeError(f"method={method!r} must be a subclass of methods.VideoMethod.")
    METHODS[section] = method


def create_method(sections: Mapping[str, Any], **fields: Any) -> Method:
    """Returns the sum of the methods in `sections`, of which the first is the base method.

    Args:
        sections: The config of each method.
        **fields: Other constructor arguments. Each method receives those that it declares.
    """
    combined: Any = None
    for name, section in sections.items():
        if name not in METHODS:
            raise UserError(
                f"No method is registered for the section {name!r}. Check its spelling, or load"
                " the file that registers it."
            )
        declared = fields.keys() & {field.name for field in dataclasses.fields(METHODS[name])}
        method = METHODS[name](recipe=section, **{key: fields[key] for key in declared})
        combined = method if combined is None else CombinedMethod(combined, method, f"{name}_")
    return combined
