"""Segments in decoding, leak checks, holdouts, histories, inspection and stores."""

import json
import shutil

import numpy as np
import pytest
from etils import epath

from data_pipelines import holdout, inspection, read_video, segments, sources
from data_pipelines.clip_reader import ClipReader
from data_pipelines.errors import UserError
from data_pipelines.identity.copies import find_copies, group_copies
from data_pipelines.identity.history import History
from data_pipelines.sampling import ClipConfig, StoreResolution
from data_pipelines.sources import duplicates
from data_pipelines.store import writing
from data_pipelines.videos import Video, VideoDataset, hash_listing
from tests.data_pipelines.copies import reencode_video, render_fixed_camera, write_frames
from tests.data_pipelines.files import read_frame_indices, write_numbered_video
from tests.data_pipelines.list_files import write_file
from tests.data_pipelines.recordings import create_segments, list_rows

CLIP = ClipConfig(frames=4, size=32, fps=5)


def write_table(directory, *rows):
    return write_file(directory / "table.csv", "\n".join(["path,start,end,label,split", *rows]))


def measure_gap(train, held_out):
    """Returns the shortest time between the two sides within a recording."""
    pairs = [(a.segment, b.segment) for a in train for b in held_out if a.path == b.path]
    return min((max(a[0] - b[1], b[0] - a[1]) for a, b in pairs), default=np.inf)


@pytest.mark.parametrize(("first", "stop"), [(0, 3), (37, 45), (51, 150), (199, 200)])
def test_segment_has_same_clips_as_lossless_cut(numbered_recording, tmp_path, first, stop):
    cut = tmp_path / "cut.mkv"
    write_frames(cut, read_video(numbered_recording)[first:stop], codec="ffv1", pixel_format="bgr0")
    segment = Video(numbered_recording, segment=(first / 25, stop / 25))
    reader = ClipReader(ClipConfig(frames=4, size=48, fps=5))
    expected = reader.read_uniform_clips(Video(str(cut)), 3)
    np.testing.assert_array_equal(reader.read_uniform_clips(segment, 3), expected)
    assert segments.read_duration(segment) == pytest.approx((stop - first) / 25)


@pytest.mark.parametrize(
    ("segment", "expected"),
    [((0.1, 0.5), [5, 16]), ((0.45, 9), [17, 19]), ((0.51, 0.55), [17, 17])],
)
def test_segment_of_variable_frame_rate(tmp_path, segment, expected):
    timestamps = [*range(0, 300, 20), *range(300, 800, 100)]
    path = write_numbered_video(tmp_path / "a.mkv", 20, timestamps=timestamps)
    with Video(path, segment=segment).open() as reader:
        frames = reader.read_frames(np.array([0, reader.duration]), None)
    assert read_frame_indices(frames) == expected


def test_segments_share_open_recording(numbered_recording, monkeypatch):
    opened, open_recording = [], Video.open_recording
    monkeypatch.setattr(Video, "open_recording", lambda v: opened.append(v) or open_recording(v))
    reader = ClipReader(CLIP)
    for start in (5, 1, 3):
        clips = reader.read_uniform_clips(Video(numbered_recording, segment=(start, start + 1)), 2)
        assert read_frame_indices(clips[0, 0]) == 25 * start
    assert len(opened) == 1


def test_listing_hash_covers_ranges():
    listings = [[Video("a", "a", segment=segment)] for segment in (None, (0, 1), (0, 2))]
    assert len(set(map(hash_listing, listings))) == 3


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """A recording, a re-encoded excerpt from 2 s on, and another recording of the same camera."""
    root = tmp_path_factory.mktemp("copies")
    write_frames(root / "a.mp4", render_fixed_camera(1, 200))
    write_frames(root / "other.mp4", render_fixed_camera(2, 200))
    reencode_video(root / "a.mp4", root / "excerpt.mp4", slice(50, None))
    return root


def test_only_overlapping_segments_are_leaks(copies):
    table = write_table(
        copies,
        "a.mp4,4,5,x,test",
        *("a.mp4,3,4,x,train", "a.mp4,4.9,6,x,train", "other.mp4,4,5,x,train"),
        *("excerpt.mp4,2.2,2.6,x,train", "excerpt.mp4,4,5,x,train"),
    )
    dataset = sources.open_dataset(table)
    assert [row[:2] for row in list_rows(leak.video for leak in dataset.leaks)] == [
        ("a.mp4", 4.9),
        ("excerpt.mp4", 2.2),
    ]
    assert group_copies(dataset.train) == [0, 1, 2]
    exact = duplicates.remove_exact_leaks(sources.list_dataset(table))
    assert list_rows(exact.train) == list_rows(duplicates.restore_inexact_leaks(dataset).train)
    assert len(exact.train) == 4


def test_history_keeps_ranges(copies):
    recording, excerpt, other = sources.open_dataset(copies).train
    learned = [recording._replace(segment=segment) for segment in ((0, 1), (3, 4))]
    history = History(pretraining=[excerpt], fine_tuning=[*learned, other]).merge(History())
    arrays = history.to_arrays()
    assert len(arrays["fine_tuning/digests"]) == 2 and "pretraining/segments" not in arrays
    restored = History.from_arrays(arrays)
    queries = [recording._replace(segment=(start, start + 1)) for start in (0.5, 1, 3)]
    queries += [other._replace(segment=(1, 2)), excerpt]
    assert list(find_copies(queries, restored.fine_tuning)) == [0, 2, 3, 4]
    assert list(find_copies(queries, restored.pretraining)) == [2, 4]


def test_holdout_takes_whole_recordings():
    videos = [v for name in "abcdefgh" for v in create_segments(name, "xy" * 5)]
    train, held_out = duplicates.split_holdout(videos)
    assert {video.path for video in held_out} == {"g", "h"} and len(train) == 60


def test_holdout_covers_classes_that_have_own_recordings():
    videos = [v for name in "abcdefgh" for v in create_segments(name, "xy"[name > "d"] * 5)]
    assert {video.path for video in duplicates.split_holdout(videos)[1]} == {"d", "h"}


def test_holdout_keeps_copies_of_recording_together():
    videos = [v for name in "abcdefgh" for v in create_segments(name, "xy" * 5)]
    videos = [v._replace(digest="same") if v.path in "ah" else v for v in videos]
    assert len({v.path for v in duplicates.split_holdout(videos)[1]} & {"a", "h"}) != 1


@pytest.mark.parametrize(
    ("names", "labels", "length"),
    [("a", "xy" * 50, 1), ("ab", "xy" * 25, 1), ("a", "x" * 50 + "y" * 50, 1), ("a", "xy" * 50, 4)],
)
def test_few_recordings_are_divided_by_time_with_gap(names, labels, length):
    videos = [video for name in names for video in create_segments(name, labels, length)]
    train, held_out = duplicates.split_holdout(videos)
    assert {v.label for v in train} == {v.label for v in held_out} == {"x", "y"}
    assert 20 <= len(held_out) <= 35 and len(train) >= 55
    assert measure_gap(train, held_out) >= 1
    folds = [[[videos[i] for i in side] for side in fold] for fold in holdout.create_folds(videos)]
    assert min(measure_gap(*fold) for fold in folds) >= 1
    assert sorted(video for _, scored in folds for video in scored) == sorted(videos)


def test_held_out_class_without_training_segments_is_not_scored():
    train, held_out = duplicates.split_holdout(create_segments("a", "xy" * 50 + "z"))
    assert {v.label for v in held_out} == {v.label for v in train} == {"x", "y"}


def test_segment_that_covers_recording_is_never_held_out():
    videos = [*create_segments("a", "xy" * 10), Video("a", "a", "x", segment=(0, 20))]
    train, held_out = duplicates.split_holdout(videos)
    assert len(train) >= 10 and len(held_out) >= 4 and videos[-1] not in [*train, *held_out]


def test_folds_take_whole_recordings():
    videos = [v for name in "abcdef" for v in create_segments(name, "xy" * 5)]
    folds = holdout.create_folds(videos)
    assert len(folds) == 5
    assert all(measure_gap(*([videos[i] for i in side] for side in f)) == np.inf for f in folds)


def test_background_fills_gaps_within_split(copies):
    table = write_table(
        copies,
        *("a.mp4,0.5,2,x,train", "a.mp4,1,1.5,y,train", "a.mp4,2.01,2.02,x,train"),
        *("a.mp4,3,4,x,train", "a.mp4,5,6,x,test", "other.mp4,1,2,,train"),
    )
    dataset = segments.add_background(sources.open_dataset(table), "none")
    gaps = {
        split: [video.segment for video in videos if video.label == "none"]
        for split, videos in dataset.splits.items()
    }
    assert gaps == {"train": [(0, 0.5), (2, 2.01), (2.02, 3)], "test": [(6, 8)]}
    assert all(video.fingerprint for video in dataset.videos)


def test_background_replaces_unlabeled_rows_but_not_leaks(copies):
    table = write_table(
        copies,
        *("a.mp4,0,3,x,train", "a.mp4,3,5,y,train", "excerpt.mp4,2.5,6,x,test"),
        *("other.mp4,0,2,,train", "other.mp4,2,8,x,train"),
    )
    dataset = segments.add_background(sources.open_dataset(table), "none")
    assert [row for row in list_rows(dataset.train) if row[3] != "x"] == [
        ("other.mp4", 0, 2, "none")
    ]


def test_background_leaves_whole_videos_unchanged(numbered_recording):
    dataset = VideoDataset([Video(numbered_recording, label="x")], [], [], leaks=[])
    assert segments.add_background(dataset, "none") == dataset


def test_inspection_counts_labeled_time_once(copies):
    rows = "a.mp4,1,3,x,train", "a.mp4,2,4,y,train", "a.mp4,5,5.2,,train", "other.mp4,7,8.2,x,test"
    dataset = sources.open_dataset(write_table(copies, *rows))
    result = inspection.inspect_dataset(dataset, StoreResolution.from_clip(CLIP, 1))
    expected = {"segments": 4, "recordings": 2, "recording_seconds": 16, "labeled_seconds": 4}
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert (result["copies"], result["shorter_than_a_triple"]) == ([], 1)


@pytest.mark.slow
def test_store_keeps_each_recording_once_with_its_rows(numbered_recording, tmp_path, caplog):
    shutil.copy(numbered_recording, tmp_path / "a.mp4")
    write_numbered_video(tmp_path / "b.mp4", 100, first=50)
    rows = "a.mp4,1,1.2,x,train", "a.mp4,2,4,,train", "a.mp4,6,7,y,test", "b.mp4,1,3,y,train"
    original, root = sources.list_dataset(write_table(tmp_path, *rows)), tmp_path / "store"
    arguments = epath.Path(root), StoreResolution.from_clip(CLIP, 1), ("", "", 1)
    assert writing.write_store(original, *arguments) == 0
    stored, reader = sources.list_dataset(root), ClipReader(CLIP)
    metadata = json.loads((root / "store.json").read_text())
    assert (metadata["format_version"], metadata["shards"]) == (3, {"train": 1})
    for split in ("train", "test"):
        assert list_rows(stored.splits[split]) == list_rows(original.splits[split])
    for first, second in zip(original.videos, stored.videos, strict=True):
        starts = [read_frame_indices(reader.read_uniform_clips(v, 2)[0]) for v in (first, second)]
        assert starts[0] == starts[1]
    assert segments.read_duration(stored.test[0].get_recording()) == pytest.approx(8)
    assert writing.write_store(original, *arguments) == 0
    table = write_table(tmp_path, "b.mp4,1,1.2,x,train")
    assert len(sources.list_dataset(root, table).videos) == 1 and "may repeat" in caplog.text
    with pytest.raises(UserError, match="other videos, labels or splits"):
        changed = write_table(tmp_path, *rows[:-1], "b.mp4,1,3.5,y,train")
        writing.write_store(sources.list_dataset(changed), *arguments)
    with pytest.raises(UserError, match="counts frames"):
        sources.list_dataset(root, write_file(table, "path,start_frame,end_frame\nb.mp4,0,9"))
