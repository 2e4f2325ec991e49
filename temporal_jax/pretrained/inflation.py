"""Initializes a 3D ResNet from a frame-wise one."""

import jax
import numpy as np
from flax import traverse_util

from temporal_jax.encoders import Variables


def inflate_variables(variables: Variables, shapes: Variables) -> Variables | None:
    """Returns `variables` with the abstract `shapes`, or None if they do not fit.

    Each frame-wise kernel becomes the center tap of a temporal one, and the other taps are zero. A
    still clip therefore has the features of its frame, also next to the temporal zero padding.
    """
    arrays, targets = map(traverse_util.flatten_dict, (variables, shapes))
    if arrays.keys() != targets.keys():
        return None
    inflated = {path: _inflate_array(arrays[path], targets[path].shape) for path in targets}
    if any(array is None for array in inflated.values()):
        return None
    return jax.tree.map_with_path(lambda path, _: inflated[tuple(k.key for k in path)], shapes)


def _inflate_array(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray | None:
    if array.shape == shape:
        return array
    if len(shape) != 5 or array.shape != (1, *shape[1:]):
        return None
    return np.pad(array, [(shape[0] // 2,) * 2, *[(0, 0)] * 4])
