import cv2
import numpy as np
import pytest

from data_pipelines import sources, videos
from data_pipelines.errors import UserError, VideoDecodeError
from tests.data_pipelines.files import draw_numbered_frame, read_frame_indices
from tests.data_pipelines.list_files import create_files, list_names_and_labels


def test_top_directory_labels_nested_videos(tmp_path):
    create_files(tmp_path, "b.MOV", "cat/x/a b.mp4", "notes.txt", "._b.MOV", ".trash/c.mp4")
    (tmp_path / "cat" / "loop").symlink_to(tmp_path)
    dataset = sources.open_dataset(tmp_path)
    assert list_names_and_labels(dataset.train) == [("b.MOV", None), ("cat/x/a b.mp4", "cat")]
    assert not dataset.test and not dataset.val


def test_split_directories_set_splits(tmp_path):
    create_files(tmp_path, "Train/a/1.mp4", "TEST/a/2.mp4", "validation/a/3.mp4", "other/4.mp4")
    dataset = sources.open_dataset(tmp_path)
    assert [
        list_names_and_labels(split) for split in (dataset.train, dataset.test, dataset.val)
    ] == [[(f"a/{number}.mp4", "a")] for number in (1, 2, 3)]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["test/a/1.mp4", "a/2.mp4"], "no 'train' directory"),
        (["train/a.txt", "test/a/1.mp4"], "no videos"),
        (["train/1.mp4", "training/2.mp4"], "two train directories"),
    ],
)
def test_ambiguous_layout_is_rejected(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        sources.open_dataset(create_files(tmp_path, *names))


def test_listing_hash_depends_only_on_files(tmp_path):
    def hash_directory(name):
        return videos.hash_listing(sources.open_dataset(tmp_path / name).train)

    for name in "abc":
        create_files(tmp_path / name, "1.mp4", "2.mp4")
    (tmp_path / "c" / "2.mp4").write_text("another video")
    assert hash_directory("a") == hash_directory("b") != hash_directory("c")


def test_renamed_held_out_video_is_removed(tmp_path, caplog):
    create_files(tmp_path, "train/a/1.mp4", "train/a/2.mp4", "test/a/1.mp4", "val/a/long name.mp4")
    (tmp_path / "test/a/1.mp4").write_text("the same size")
    (tmp_path / "test/a/copy.avi").write_text("train/a/2.mp4")
    (tmp_path / "train/a/link.mp4").symlink_to(tmp_path / "val/a/long name.mp4")
    dataset = sources.open_dataset(tmp_path)
    assert list_names_and_labels(dataset.train) == [("a/1.mp4", "a")] and len(dataset.test) == 2
    assert (dataset.leaks[0].video.name, dataset.leaks[0].held_out.name) == (
        "a/2.mp4",
        "a/copy.avi",
    )
    assert "2 video(s) are copies of held-out ones" in caplog.text


def test_image_sequence_is_video(tmp_path):
    (clip := tmp_path / "cat" / "clip").mkdir(parents=True)
    for index in range(12):
        cv2.imwrite(str(clip / f"img_{index + 1}.png"), draw_numbered_frame(index))
        cv2.imwrite(str(clip / f"flow_x_{index + 1}.png"), draw_numbered_frame(99))
    create_files(
        tmp_path, "dog/a.mp4", "dog/1.jpg", "dog/2.jpg", "dog/a/1.jpg", "dog/a/2.jpg", "x/1.jpg"
    )
    dataset = sources.open_dataset(tmp_path, frame_rate=10)
    assert list_names_and_labels(dataset.train) == [("cat/clip", "cat"), ("dog/a.mp4", "dog")]
    with dataset.train[0].open() as reader:
        assert reader.duration == pytest.approx(1.1)
        assert read_frame_indices(reader.read_frames(np.array([0, 0.2, 0.9, 1.1]), 24)) == [
            0,
            2,
            9,
            11,
        ]
    assert sources.list_videos(clip) == [str(clip)]


def test_damaged_image_is_named(tmp_path):
    cv2.imwrite(str(tmp_path / "1.png"), draw_numbered_frame(0))
    dataset = sources.open_dataset(create_files(tmp_path, "2.png", "3.png"), frame_rate=10)
    with pytest.raises(VideoDecodeError, match="frame 3 is not"), dataset.train[0].open() as reader:
        reader.read_frames(np.array([0.2]), 24)
