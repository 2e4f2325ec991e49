import shutil
import threading

import cv2
import numpy as np
import pytest

from data_pipelines.errors import UserError
from data_pipelines.scenes import TEST, TRAIN, VALIDATION, coil, generate, loader


@pytest.fixture(scope="module")
def coil_directory(tmp_path_factory):
    """Flat squares, whose gray gives the object, with a stripe whose gray gives the view."""
    directory = tmp_path_factory.mktemp("coil")
    for object_index, view in np.ndindex(20, 72):
        image = np.full((48, 48), 10 * (object_index + 1), np.uint8)
        image[:8] = 100 + view
        cv2.imwrite(str(directory / f"obj{object_index + 1}__{view}.png"), image)
    return directory


def compute_centers(frames):
    """Returns the middle of the box around each frame's object, as x then y."""
    spans = [[np.flatnonzero(frame.any(axis))[[0, -1]] for axis in (0, 1)] for frame in frames]
    return (np.mean(spans, -1) + 0.5) / frames.shape[1]


def compute_displacements(scenes):
    """Returns how many pixels the object moves between frames of a run."""
    moves = np.diff(scenes.position[:, 0], axis=0) * scenes.frames.shape[1]
    return np.abs(moves[np.diff(scenes.run) == 0])


def test_shapes_visit_each_position_four_times():
    scenes = generate("shapes")
    assert scenes.frames.shape == (2200, 12, 12)
    assert np.unique(scenes.frames, axis=0, return_counts=True)[1].tolist() == [4] * 550
    np.testing.assert_allclose(scenes.position[:, 0], compute_centers(scenes.frames), atol=1e-6)
    assert compute_displacements(scenes).sum(1).max() == pytest.approx(1, abs=1e-4)


def test_coil_frames_match_ground_truth(coil_directory):
    scenes = generate("coil20", 0, str(coil_directory))
    assert scenes.frames.shape == (28800, 48, 48) and compute_displacements(scenes).max() < 2.01
    sample = slice(None, None, 97)
    frames = scenes.frames[sample]
    np.testing.assert_allclose(scenes.position[sample, 0], compute_centers(frames), atol=1e-6)
    x, y = (scenes.position[sample, 0] * 48).round().astype(int).T
    index = np.arange(len(frames))
    np.testing.assert_array_equal(frames[index, y, x], 10 * (scenes.identity[sample, 0] + 1))
    angle = np.radians(5.0 * (frames[index, y - 11, x] - 100))
    np.testing.assert_allclose(scenes.pose[sample, 0].T, [np.cos(angle), np.sin(angle)], atol=1e-6)


def test_coil_reads_same_from_zip(coil_directory, tmp_path):
    archive = shutil.make_archive(
        tmp_path / "coil", "zip", coil_directory.parent, coil_directory.name
    )
    np.testing.assert_array_equal(coil.read_images(archive), coil.read_images(str(coil_directory)))


def test_damaged_coil_image_is_named(coil_directory, tmp_path):
    directory = shutil.copytree(coil_directory, tmp_path / "coil")
    (directory / "obj3__7.png").write_text("not an image")
    with pytest.raises(UserError, match=r"obj3__7\.png' is not a readable image"):
        coil.read_images(str(directory))


def test_missing_coil_image_is_named(coil_directory, tmp_path):
    directory = shutil.copytree(coil_directory, tmp_path / "coil")
    (directory / "obj20__71.png").unlink()
    with pytest.raises(UserError, match=r"1 of COIL-20's 1440 images are missing.*obj20__71\.png"):
        coil.read_images(str(directory))


def test_real_coil_is_complete(real_data):
    images = coil.read_images(str(real_data / "coil20"))
    assert len(np.unique(images.reshape(1440, -1), axis=0)) == 1440


def test_fish_frames_match_ground_truth():
    scenes = generate("fish")
    assert scenes.frames.shape == (30000, 48, 48)
    assert np.bincount(scenes.identity[:, 0]).tolist() == [2000] * 15
    frames, (cos, _, _, length) = scenes.frames[::29], scenes.pose[::29, 0].T
    assert np.abs(compute_centers(frames) - scenes.position[::29, 0]).mean() < 0.03
    assert np.corrcoef(frames.any(1).sum(1), np.abs(cos) * length)[0, 1] > 0.9


@pytest.mark.slow
def test_seed_determines_fish():
    scenes = generate("fish")
    assert not np.array_equal(generate("fish", 1).frames[0], scenes.frames[0])
    np.testing.assert_array_equal(generate.__wrapped__("fish").frames, scenes.frames)


def test_sequence_has_constant_ground_truth(coil_directory):
    scenes = generate("coil20", 0, str(coil_directory))
    sequences = np.unique(np.stack([scenes.run, scenes.identity[:, 0], scenes.role], 1), axis=0)
    assert len(sequences) == 20 * 29 and np.bincount(scenes.run).max() == 50


def test_half_of_sequences_train(coil_directory):
    scenes = generate("coil20", 0, str(coil_directory))
    sequences = np.unique(np.stack([scenes.run, scenes.identity[:, 0], scenes.role], 1), axis=0)
    for object_index in range(20):
        counts = np.bincount(sequences[sequences[:, 1] == object_index, 2])
        assert (counts[TRAIN], counts[VALIDATION], counts[TEST]) == (15, 7, 7)


def test_second_object_has_same_role(coil_directory):
    one, two = (generate("coil20", 0, str(coil_directory), objects) for objects in (1, 2))
    assert (two.identity[:, 0] != two.identity[:, 1]).all()
    for start in range(0, 1400, 50):
        paths = np.lib.stride_tricks.sliding_window_view(one.position[:, 0], 50, 0)
        (origin,) = np.flatnonzero((paths == two.position[start : start + 50, 1].T).all((1, 2)))
        assert one.role[origin] == two.role[start]
        np.testing.assert_array_equal(two.frames[start], one.frames[[start, origin]].max(0))


def test_epoch_has_each_usable_clip_once():
    scenes = generate("shapes")
    usable = scenes.role == TRAIN
    expected = [
        scenes.frames[i : i + 3].tobytes()
        for i in range(2198)
        if usable[i] and scenes.run[i] == scenes.run[i + 2]
    ]
    clips = next(loader.stream_batches(scenes, usable, 3, len(expected) + 5, seed=1)).clips
    assert sorted(clip.tobytes() for clip in clips[:-5]) == sorted(expected)


def test_position_resumes_across_epochs():
    scenes = generate("shapes")
    usable = scenes.role == TRAIN
    expected = next(loader.stream_batches(scenes, usable, 3, 2300, seed=1)).clips
    resumed = loader.stream_batches(scenes, usable, 3, 1100, seed=1, position=100)
    actual = np.concatenate([next(resumed).clips for _ in range(2)])
    np.testing.assert_array_equal(actual, expected[100:])


def test_transform_runs_in_prefetch_thread():
    scenes = generate("shapes")
    stream = loader.stream_batches(
        scenes, scenes.role == TRAIN, 3, 2, 0, transform=lambda _: threading.current_thread()
    )
    assert next(stream) in set(threading.enumerate()) - {threading.current_thread()}
