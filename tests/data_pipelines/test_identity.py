"""Copies are recognized by content, and other videos are not."""

import os
import shutil
from fractions import Fraction

import cv2
import numpy as np
import pytest

from data_pipelines import read_video, sources, synthetic
from data_pipelines.decoding.arrays import ArrayLocation
from data_pipelines.identity import cache, copies, fingerprint
from data_pipelines.identity.history import History
from data_pipelines.sources import duplicates
from data_pipelines.videos import Video
from tests.data_pipelines.copies import reencode_video, render_fixed_camera, write_frames


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    """Eight recordings from one fixed camera."""
    root = tmp_path_factory.mktemp("recordings")
    for seed in range(8):
        write_frames(root / "train" / "a" / f"{seed}.mp4", render_fixed_camera(seed))
    return root


@pytest.fixture
def data(recordings, tmp_path):
    return shutil.copytree(recordings, tmp_path / "data")


def list_leaks(root):
    return [(leak.split, leak.video.name) for leak in sources.open_dataset(root).leaks]


def identify_arrays(arrays):
    results = (fingerprint.compute_fingerprint(ArrayLocation(x, 25).open("")) for x in arrays)
    return [Video(str(i), fingerprint=result) for i, (result, _) in enumerate(results)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("low_quality.mp4", {"crf": "33"}),
        ("smaller.mp4", {"size": (64, 48)}),
        ("stretched.mp4", {"size": (128, 72)}),
        ("other_codec.avi", {"codec": "mpeg4"}),
        ("half_rate.mp4", {"frames": slice(None, None, 2), "rate": Fraction(25, 2)}),
        ("without_start.mp4", {"frames": slice(23, None)}),
        ("without_end.mp4", {"frames": slice(61)}),
        ("excerpt.mp4", {"frames": slice(31, 76)}),
    ],
)
def test_reencoded_test_video_is_removed_from_training(data, name, options):
    reencode_video(data / "train/a/3.mp4", data / "test/a" / name, **options)
    assert list_leaks(data) == [("train", "a/3.mp4")]


def test_excerpt_of_test_video_is_removed_from_training(data):
    (data / "test/a").mkdir(parents=True)
    (data / "train/a/3.mp4").rename(data / "test/a/3.mp4")
    reencode_video(data / "test/a/3.mp4", data / "train/a/excerpt.mp4", slice(10, 70))
    assert list_leaks(data) == [("train", "a/excerpt.mp4")]


@pytest.mark.parametrize("motion", synthetic.MOTIONS)
def test_trimmed_copy_of_periodic_motion_is_recognized(videos, tmp_path, motion):
    original = shutil.copy(videos / "train" / motion / f"{motion}_000.mp4", tmp_path)
    reencode_video(original, tmp_path / "copy.mp4", slice(7, 50), rate=12, crf="23")
    assert copies.group_copies(sources.open_dataset(tmp_path).train) == [0, 0]


def test_extracted_frames_are_copy(data):
    (directory := data / "test/a/frames").mkdir(parents=True)
    for index, frame in enumerate(read_video(data / "train/a/3.mp4")):
        cv2.imwrite(str(directory / f"{index}.jpg"), frame[..., ::-1])
    assert list_leaks(data) == [("train", "a/3.mp4")]


def test_copy_of_test_video_is_removed_from_validation(data):
    for split in ("val", "test"):
        reencode_video(
            data / "train/a/3.mp4", data / split / "a/copy.mp4", crf=str(20 + len(split))
        )
    assert list_leaks(data) == [("train", "a/3.mp4"), ("val", "a/copy.mp4")]


@pytest.mark.parametrize("radius", [0, 2, 7])
def test_recordings_from_one_fixed_camera_are_distinct(tmp_path, radius):
    for seed in range(6):
        write_frames(tmp_path / f"{seed}.mp4", render_fixed_camera(seed, radius=radius), g="25")
    assert copies.group_copies(sources.open_dataset(tmp_path).train) == list(range(6))


def test_shared_introduction_does_not_make_copy():
    introduction = render_fixed_camera(99, 20)
    arrays = [np.concatenate([introduction, render_fixed_camera(seed)]) for seed in range(3)]
    assert copies.group_copies(identify_arrays(arrays)) == [0, 1, 2]


def test_transformed_videos_are_distinct():
    x = render_fixed_camera(0)
    videos = identify_arrays([x, x[::-1], x[:, :, ::-1], x[..., [1, 2, 0]]])
    assert copies.group_copies(videos) == [0, 1, 2, 3]


def test_holdout_takes_last_quarter_of_each_class():
    videos = [
        Video("", f"{name}/{i}", name)
        for name, n in zip("abc", (8, 2, 1), strict=True)
        for i in range(n)
    ]
    train, held_out = duplicates.split_holdout(videos)
    assert ([video.name for video in held_out], len(train)) == (["a/6", "a/7", "b/1"], 8)


def test_holdout_keeps_copies_on_one_side(data):
    for seed in range(8):
        shutil.copy(data / f"train/a/{seed}.mp4", data / f"train/a/x{seed}.mp4")
        reencode_video(data / f"train/a/{seed}.mp4", data / f"train/a/y{seed}.mp4", slice(7, None))
    sides = duplicates.split_holdout(sources.open_dataset(data).train)
    assert ["".join(sorted(v.name[-5] for v in side)) for side in sides] == [
        "000111222333444555",
        "666777",
    ]


def test_comparisons_grow_linearly_among_similar_videos(monkeypatch):
    videos, calls = identify_arrays(render_fixed_camera(seed, 25) for seed in range(60)), []
    monkeypatch.setattr(copies, "compare_signatures", lambda *pair: calls.append(pair))
    copies.group_copies(videos)
    assert 0 < len(calls) <= 4 * len(videos)


def test_cached_fingerprint_needs_no_decoding_after_renaming(data, monkeypatch):
    expected = [video.fingerprint for video in sources.open_dataset(data).train]
    monkeypatch.delattr(cache, "compute_fingerprint")
    renamed = shutil.copytree(data, data.with_name("renamed"))
    assert [video.fingerprint for video in sources.open_dataset(renamed).train] == expected


def test_relative_path_reuses_cache_of_absolute_one(data, monkeypatch):
    sources.open_dataset(data)
    monkeypatch.chdir(data.parent)
    monkeypatch.delattr(cache, "identify_video")
    assert len(sources.open_dataset(data.name).train) == 8


def test_edit_with_same_stat_changes_digest(data):
    file, before = data / "train/a/0.mp4", sources.open_dataset(data).train[0].digest
    status, content = file.stat(), bytearray(file.read_bytes())
    content[len(content) // 3] ^= 1
    file.write_bytes(content)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert sources.open_dataset(data).train[0].digest != before


def test_truncated_cache_entry_is_recomputed(data, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    expected = sources.open_dataset(data).train
    for entry in cache.get_cache_directory().glob("*/*"):
        entry.write_bytes(entry.read_bytes()[:-3])
    assert sources.open_dataset(data).train == expected


def test_encoding_fingerprint_keeps_its_samples():
    samples = np.random.default_rng(0).uniform(-255, 255, (50, 40))
    encoded = fingerprint.encode_fingerprint(fingerprint.Signature(samples, 4.0, 0.5))
    actual = fingerprint.decode_fingerprint(encoded)
    np.testing.assert_allclose(actual.samples, samples, atol=1 / 16)
    assert actual[1:] == (4.0, 0.5)


def test_time_lapse_fingerprint_scales_with_frame_count():
    encoded, _ = fingerprint.compute_fingerprint(
        ArrayLocation(render_fixed_camera(0, 11), 0.01).open("")
    )
    assert len(fingerprint.decode_fingerprint(encoded).samples) == 10 * fingerprint.SAMPLE_RATE + 1


def test_history_survives_serialization(recordings):
    videos = [
        Video("", digest=v.digest, fingerprint=v.fingerprint)
        for v in sources.open_dataset(recordings).train
    ]
    history = History(videos[:5], videos[5:], [], lacks_fine_tuning=True)
    assert History.from_arrays(history.to_arrays()) == history


# Model-labelled from aligned frames and their differences: each pair shows the same recording.
REAL_COPIES = {
    "ucf101_10": [
        ("HandstandWalking_g18_c04", "HandstandWalking_g18_c07"),
        ("TrampolineJumping_g03_c04", "TrampolineJumping_g11_c06"),
        ("TrampolineJumping_g04_c01", "TrampolineJumping_g13_c03"),
        ("TrampolineJumping_g04_c03", "TrampolineJumping_g13_c01"),
        ("TrampolineJumping_g08_c01", "TrampolineJumping_g12_c05"),
        ("WallPushups_g16_c01", "WallPushups_g16_c06"),
    ],
    "hmdb12": [
        ("IamLegendII_sit_f_cm_np1_fr_med_7", "IamLegend_sit_f_cm_np1_fr_med_21"),
        ("Flugzeug_clap_u_cm_np1_ri_bad_3", "Flugzeug_clap_u_cm_np1_ri_bad_4"),
        ("Slow_Clap_clap_u_cm_np1_fr_med_3", "Slow_Clap_clap_u_cm_np1_fr_med_4"),
        ("Slow_Clap_clap_u_nm_np1_fr_bad_27", "Slow_Clap_clap_u_nm_np2_fr_bad_26"),
    ],
    "lips": [],
}


@pytest.mark.parametrize("name", REAL_COPIES)
def test_only_true_copies_are_found_in_real_data(real_data, name):
    videos = cache.identify_videos(sources.collect_videos(real_data / name))
    pairs = [
        (videos[i].path, videos[j].path)
        for i, j in enumerate(copies.group_copies(videos))
        if i != j
    ]
    assert len(pairs) == len(REAL_COPIES[name])
    for stems in REAL_COPIES[name]:
        assert any(all(f"{stem}.mp4" in " ".join(pair) for stem in stems) for pair in pairs)
