"""The published models against transformers and timm. `-s` prints the differences."""

import functools
import os

import cv2
import jax
import numpy as np
import pytest
import sklearn.datasets

from data_pipelines import sources
from temporal_jax.encoders import create_encoder
from temporal_jax.pretrained import read_pretrained

pytestmark = pytest.mark.reference
TOLERANCE = 1e-3
# Rounding alone moves a few of their tokens by more than that, in the reference too.
ILL_CONDITIONED = ("facebook/dinov2-base", "facebook/vjepa2-vitl-fpc64-256")
FRAME_COUNT = 4
LARGE = pytest.mark.skipif(
    not os.environ.get("TEMPORAL_JAX_TEST_LARGE_MODELS"),
    reason="TEMPORAL_JAX_TEST_LARGE_MODELS is not set",
)


def encode_with_timm(repository, revision, clip, dtype):
    import timm
    import torch

    model = timm.create_model(f"hf-hub:{repository}@{revision}", pretrained=True).eval().to(dtype)
    pixels = (clip / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    maps = model.forward_features(torch.tensor(pixels, dtype=dtype).permute(0, 3, 1, 2))
    return maps.permute(0, 2, 3, 1), model.forward_head(maps, pre_logits=True).mean(0)


def encode_with_dinov2(repository, revision, clip, dtype):
    import transformers

    processor = transformers.AutoImageProcessor.from_pretrained(repository, revision=revision)
    inputs = processor(list(clip), do_resize=False, do_center_crop=False, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(repository, revision=revision, dtype=dtype)
    output = model(**inputs)
    return output.last_hidden_state[:, 1:], output.pooler_output.mean(0)


def encode_with_vjepa2(repository, revision, clip, dtype):
    import transformers

    processor = transformers.AutoVideoProcessor.from_pretrained(repository, revision=revision)
    inputs = processor(clip, do_resize=False, do_center_crop=False, return_tensors="pt")
    # It derives the tokens' positions from `crop_size`, whatever the size of the input.
    options = {"revision": revision, "crop_size": clip.shape[1], "dtype": dtype}
    model = transformers.AutoModel.from_pretrained(repository, **options)
    tokens = model(**inputs, skip_predictor=True).last_hidden_state[0]
    return tokens, tokens.mean(0)


def measure_errors(output, expected):
    pairs = zip(output, expected, strict=True)
    return [np.abs(np.asarray(a).ravel() - np.asarray(b).ravel()).max() for a, b in pairs]


@pytest.fixture(scope="module")
def frames():
    """Frames of a real video if there is one, and otherwise real photographs."""
    if data := os.environ.get("TEMPORAL_JAX_TEST_DATA"):
        with sources.collect_videos(f"{data}/ucf101_10/test")[0].open() as reader:
            return reader.read_frames(np.arange(FRAME_COUNT) / 4, 256)
    return sklearn.datasets.load_sample_images().images * (FRAME_COUNT // 2)


@pytest.mark.parametrize(
    ("repository", "encode", "sizes"),
    [
        ("facebook/dinov2-small", encode_with_dinov2, (112, 224)),
        ("timm/resnet18.a1_in1k", encode_with_timm, (112, 224)),
        pytest.param("facebook/dinov2-base", encode_with_dinov2, (112, 224), marks=LARGE),
        pytest.param("timm/resnet50.a1_in1k", encode_with_timm, (112, 224), marks=LARGE),
        pytest.param("facebook/vjepa2-vitl-fpc64-256", encode_with_vjepa2, (96, 256), marks=LARGE),
    ],
)
def test_features_equal_the_reference(repository, encode, sizes, frames):
    import torch

    model = read_pretrained(f"hf://{repository}")
    apply = functools.partial(jax.jit(create_encoder(**model.encoder).apply), model.variables)
    for size in sizes:
        clip = np.stack([cv2.resize(frame, (size, size)) for frame in frames])
        arguments = repository, model.reference.partition("@")[2], clip
        with torch.inference_mode():
            expected = encode(*arguments, torch.float32)
            errors = measure_errors(actual := apply(clip[None, None]), expected)
            print(f"{repository} at {size}: feature map {errors[0]:.1e}, pooled {errors[1]:.1e}")
            assert errors[1] < TOLERANCE
            if repository not in ILL_CONDITIONED:
                assert errors[0] < TOLERANCE
                continue
            exact = encode(*arguments, torch.float64)
            ours, theirs = (measure_errors(output, exact)[0] for output in (actual, expected))
            print(
                f"  The feature map against float64: {ours:.1e}, and the reference's {theirs:.1e}"
            )
            assert ours < max(TOLERANCE, 2 * theirs)
