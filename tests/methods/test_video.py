import dataclasses

import jax
import numpy as np

from temporal_jax.augmentation import AugmentationConfig
from temporal_jax.methods import Adjacent, Batch
from tests.methods.references import CONTEXT
from tests.methods.train_steps import create_quadratic


def test_samplers_have_separate_augmentation_groups():
    method = create_quadratic(samplers=(Adjacent(2, alike=True),) * 2)
    method = dataclasses.replace(method, augment=AugmentationConfig(brightness=0.5))
    batch = Batch(np.full((1, 4, 1, 1, 1, 3), 100, np.uint8), np.zeros(1), np.zeros(1))
    values = np.array(jax.jit(method.augmented)(batch, CONTEXT))[0, :, 0, 0, 0, 0]
    assert values[0] == values[1] != values[2] == values[3]
