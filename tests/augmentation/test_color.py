import jax
import numpy as np
import pytest

from temporal_jax.augmentation import AugmentationConfig

KEYS = jax.random.split(jax.random.key(0), 16)
CLIPS = np.random.default_rng(0).integers(90, 160, (16, 3, 4, 5, 6, 3), np.uint8)
LUMA = np.array([0.299, 0.587, 0.114])


def augment_clips(clips=CLIPS, **values):
    return np.array(jax.jit(AugmentationConfig(**values))(KEYS, clips))


def test_defaults_leave_clips_unchanged():
    np.testing.assert_allclose(augment_clips(), CLIPS / 255, atol=1e-5)


@pytest.fixture(scope="module")
def augmented_copies():
    """Augmentations of 48 clips whose frames are all equal."""
    copies = np.broadcast_to(CLIPS[:1, :1, :1], CLIPS.shape)
    strengths = {"brightness": 0.9, "contrast": 0.9, "hue": 0.3, "fade_background": 0.5}
    return augment_clips(copies, flip=0.5, **strengths)


def test_augmentation_is_constant_within_clip(augmented_copies):
    assert np.ptp(augmented_copies, 2).max() < 1e-6


def test_augmentation_differs_between_clips(augmented_copies):
    assert len(np.unique(augmented_copies.reshape(48, -1), axis=0)) == 48


def test_output_is_in_unit_range(augmented_copies):
    assert 0 <= augmented_copies.min() < augmented_copies.max() <= 1


def test_flips_are_horizontal():
    np.testing.assert_allclose(augment_clips(flip=1.0), CLIPS[..., ::-1, :] / 255, atol=1e-5)


def test_grayscale_is_luma():
    expected = np.repeat((CLIPS / 255 @ LUMA)[..., None], 3, -1)
    np.testing.assert_allclose(augment_clips(grey=1.0), expected, atol=1e-3)


def test_chroma_jitter_preserves_luma():
    y = augment_clips(hue=0.5, saturation=0.5)
    np.testing.assert_allclose(y @ LUMA, CLIPS / 255 @ LUMA, atol=1e-5)
    assert np.abs(y - CLIPS / 255).mean() > 0.02


def test_fading_changes_only_the_background():
    x, y = CLIPS / 255, augment_clips(fade_background=1.0)
    np.testing.assert_allclose(np.diff(y, axis=2), np.diff(x, axis=2), atol=1e-5)
    assert y.mean(2).std((2, 3)).mean() < 0.5 * x.mean(2).std((2, 3)).mean()


@pytest.mark.parametrize(("scope", "expected_count"), [("look", 2), ("snippet", 3), ("frame", 12)])
def test_color_scope_sets_distinct_frame_count(scope, expected_count):
    copies = np.broadcast_to(CLIPS[:, :1, :1], CLIPS.shape)
    augment = AugmentationConfig(flip=0.5, brightness=0.4, colour_per=scope)
    y = jax.jit(lambda x: augment(KEYS, x, (0, 1, 1)))(copies)
    assert len(np.unique(np.reshape(y[0], (12, -1)).round(5), axis=0)) == expected_count


def test_jitter_is_a_probability():
    difference = np.abs(augment_clips(brightness=0.9, jitter=0.5) - CLIPS / 255)
    assert 0.25 < (difference.max((2, 3, 4, 5)) > 1e-4).mean() < 0.75


def test_grayscale_selects_random_channel():
    y = augment_clips(grey=1.0, grey_by="channel")
    matches = np.abs(y - CLIPS / 255).max((2, 3, 4)) < 1e-5
    assert np.ptp(y, -1).max() < 1e-6 and (matches.sum(2) == 1).all() and matches.any((0, 1)).all()


def test_solarization_inverts_bright_values():
    np.testing.assert_allclose(
        augment_clips(solarise=1.0), np.minimum(CLIPS, 255 - CLIPS) / 255, atol=1e-5
    )


def test_blur_sigma_is_at_most_two_pixels():
    impulse = np.zeros((16, 1, 1, 224, 224, 3), np.uint8)
    impulse[..., 100, 100, :] = 255
    profile = augment_clips(impulse, blur=1.0)[:, 0, 0, :, :, 0].sum(1)
    sigma = np.sqrt(profile @ np.square(np.arange(224) - 100))
    np.testing.assert_allclose(profile.sum(1), 1, 1e-2)
    assert sigma.min() < 0.7 and 1.4 < sigma.max() < 2.05
