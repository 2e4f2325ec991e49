"""What a run or an export holds of a trained network."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping

import jax
import numpy as np

from data_pipelines.identity.history import History
from temporal_jax.config.migration import TaskMetadata
from temporal_jax.config.schema import Config
from temporal_jax.encoders import Variables
from temporal_jax.runtime.compilation import run_unoptimized


@dataclasses.dataclass(frozen=True, eq=False)
class ModelState:
    """A trained encoder, with any classifier.

    Attributes:
        config: The validated config that it was trained with.
        step: The number of updates.
        variables: The encoder's Flax variables, `params` and `batch_stats`.
        classifier: After fine-tuning, the last layer's `kernel` and `bias`.
        task_metadata: After fine-tuning, the class names.
        load_history: Returns the fingerprints of the training videos.
        path: The absolute path or the hub reference that it was loaded from, if any.
        load_initial_variables: Returns the pretrained variables that its run started from, if any.
    """

    config: Config = dataclasses.field(repr=False)
    step: int
    variables: Variables = dataclasses.field(repr=False)
    classifier: Mapping[str, np.ndarray] = dataclasses.field(repr=False, default_factory=dict)
    task_metadata: TaskMetadata = dataclasses.field(repr=False, default=TaskMetadata())
    load_history: Callable[[], History] = dataclasses.field(repr=False, default=History)
    path: str = dataclasses.field(repr=False, default="")
    load_initial_variables: Callable[[], Variables | None] = dataclasses.field(
        repr=False, default=lambda: None
    )

    @property
    def is_published(self) -> bool:
        """Whether this is a pretrained model as its authors published it."""
        return not self.config.methods

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of `predict`'s columns. Empty without a classifier."""
        return self.task_metadata.classes

    @functools.cached_property
    def history(self) -> History:
        return self.load_history()

    def create_initial_variables(self) -> Variables:
        """Returns the encoder's random initialization for the run's seed."""
        config = self.config
        init = functools.partial(config.encoder.init_from_seed, config.clip.shape)
        return run_unoptimized(init, config.seed)

    def compute_weights_digest(self) -> str:
        digest = hashlib.sha256()
        for leaf in jax.tree.leaves(self.variables):
            digest.update(np.ascontiguousarray(leaf))
        return digest.hexdigest()[:16]


def get_network_shapes(config: Config, class_count: int) -> dict[str, Variables]:
    """Returns the abstract variables of `encoder` and, with classes, of `classifier`."""
    shapes = {"encoder": config.encoder.get_variable_shapes(config.clip.shape)}
    if class_count:
        kernel_shape = config.encoder.get_feature_count(config.clip.shape), class_count
        kernel, bias = (jax.ShapeDtypeStruct(s, np.float32) for s in (kernel_shape, (class_count,)))
        shapes["classifier"] = {"params": {"kernel": kernel, "bias": bias}}
    return shapes
