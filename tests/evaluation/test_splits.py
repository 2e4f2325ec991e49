"""Which videos are scored, and when a score is rejected."""

import pytest

from data_pipelines.errors import UserError
from data_pipelines.videos import Video, VideoDataset
from temporal_jax.evaluation import splits


def create_videos(labels, **fields):
    return [Video(f"{i}.mp4", f"{i}.mp4", label, **fields) for i, label in enumerate(labels)]


TRAIN = create_videos("aaaabbbb")


@pytest.mark.parametrize(
    ("dataset", "expected"),
    [
        (VideoDataset(TRAIN, create_videos("a"), create_videos("ab")), ("test", 8, 2)),
        (VideoDataset(TRAIN, create_videos("a"), create_videos([None])), ("val", 8, 1)),
        (VideoDataset(TRAIN), ("held-out quarter", 6, 2)),
    ],
)
def test_split_priority_is_test_val_holdout(dataset, expected):
    split = splits.select_evaluation_split(dataset)
    assert (split.name, len(split.train), len(split.test)) == expected


def test_one_class_is_rejected():
    with pytest.raises(splits.MissingLabelsError):
        splits.select_evaluation_split(VideoDataset(create_videos([None, None, "a", "a"])))


def test_class_without_training_videos_is_rejected():
    with pytest.raises(UserError, match="'B' has no training videos"):
        splits.select_evaluation_split(VideoDataset(TRAIN, test=create_videos("B")))


@pytest.mark.parametrize("missing", [{"test": ["x.mp4"]}, {"test": []}, {"val": ["x.mp4"]}])
def test_missing_split_is_not_replaced(missing):
    val = create_videos("ab") if "test" in missing else ()
    with pytest.raises(UserError, match=f"no {next(iter(missing))} videos to score"):
        splits.select_evaluation_split(VideoDataset(TRAIN, val, missing=missing))


@pytest.mark.parametrize(("missing_count", "unreadable_count"), [(10, 0), (0, 10), (2, 1)])
def test_too_many_skipped_test_videos_are_rejected(missing_count, unreadable_count):
    test = create_videos("a" * (12 - missing_count - unreadable_count))
    test += create_videos("b" * unreadable_count, fingerprint=b"")
    split = splits.Split(TRAIN, test, "test", missing_test=["x.mp4"] * missing_count)
    message = (
        f"Of 12 test videos, {missing_count} are missing and {unreadable_count} are unreadable"
    )
    with pytest.raises(UserError, match=message):
        splits.check_coverage(split, 0.1)
    splits.check_coverage(split, 0.9)


def test_decode_failures_count_toward_limit():
    with pytest.raises(UserError, match="Of 8 train videos"):
        splits.check_coverage(splits.Split(TRAIN, [], "test"), 0.1, {"0.mp4", "1.mp4"})
