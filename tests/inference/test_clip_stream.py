"""Sequential reads give the pixels of separate reads, with less work."""

import collections
import contextlib
import threading

import numpy as np
import pytest

from data_pipelines import sampling, windows
from data_pipelines.clip_reader import ClipReader
from data_pipelines.clip_stream import ClipStream
from data_pipelines.decoding import video_file
from data_pipelines.decoding.pixels import FrameConverter
from data_pipelines.decoding.video_file import VideoFile
from data_pipelines.errors import VideoDecodeError
from data_pipelines.sampling import ClipConfig
from data_pipelines.task_threads import TaskBatch, TaskEnd, read_tasks
from data_pipelines.videos import Video
from data_pipelines.windows import ClipRequest, WindowRange
from tests.inference.recordings import BOUNDS, DURATION, FRAME_COUNT, create_segments

READER, BATCH_SIZE = ClipReader(ClipConfig(4, 16, 6)), 4


def create_stream(crop_count=1, thread_count=2):
    return ClipStream(READER, crop_count, BATCH_SIZE, thread_count)


def read_task(task, crop_count=1):
    """Returns each request's `[crops, rows, clips, ...]` or error, and the number of batches."""
    results = []
    with contextlib.closing(create_stream(crop_count)) as stream:
        batches = list(stream.read_batches(task, results))
    clips = np.concatenate(batches, 1)
    return [r if isinstance(r, Exception) else clips[:, r] for r in results], len(batches)


def create_window_request(video, window, hop, clip_count, duration=DURATION):
    indices = range(windows.count_windows(duration, window, hop))
    return ClipRequest(0, video, clip_count, WindowRange(window, hop, duration, indices))


def create_segment_requests(videos):
    return [ClipRequest(index, video, 10) for index, video in enumerate(videos)]


@pytest.fixture
def call_counts(monkeypatch):
    """Counts opens, converted frames and resized frames, and the decodes of each timestamp."""
    counts, decode_packets = collections.Counter(), VideoFile._decode_packets

    def count_calls(owner, attribute, name):
        def call(*arguments):
            counts[name] += 1
            return original(*arguments)

        original = getattr(owner, attribute)
        monkeypatch.setattr(owner, attribute, call)

    def count_frames(*arguments):
        for frame in decode_packets(*arguments):
            counts[frame.pts] += 1
            yield frame

    count_calls(VideoFile, "__init__", "opens")
    count_calls(FrameConverter, "__call__", "conversions")
    count_calls(sampling, "crop_and_resize", "resizes")
    monkeypatch.setattr(VideoFile, "_decode_packets", count_frames)
    return counts


@pytest.mark.parametrize(
    ("segment", "window", "hop"),
    [(None, 2, 0.5), (None, 0.1, 0.3), (None, 1, 15), (None, 60, 60), ((3.01, 9), 2, 0.7)],
)
def test_window_clips_equal_separate_reads(recording, segment, window, hop):
    video = Video(recording, segment=segment)
    request = create_window_request(video, window, hop, 2, 5.96 if segment else DURATION)
    ((actual,),), _ = read_task([request])
    for clips, start, end in zip(actual, *request.windows.compute_bounds(), strict=True):
        centers = start + (end - start) * np.array([0.25, 0.75])
        np.testing.assert_array_equal(clips, READER.read_clips_at(video, centers))


@pytest.mark.parametrize("crop_count", [1, 3])
def test_segment_clips_equal_separate_reads(recording, crop_count):
    videos = [*create_segments(recording), Video(recording)]
    results, _ = read_task(create_segment_requests(videos), crop_count)
    for video, clips in zip(videos, results, strict=True):
        expected = READER.read_uniform_clips(video, 10, crop_count)
        np.testing.assert_array_equal(clips.reshape(expected.shape), expected)


def test_overlapping_windows_decode_each_frame_once(recording, call_counts):
    read_task([create_window_request(Video(recording), 4, 0.5, 6)])
    opens, conversions, resizes = map(call_counts.pop, ("opens", "conversions", "resizes"))
    assert opens == 1 and 0 < conversions == resizes <= 2 * READER.clip.fps * DURATION
    assert set(call_counts.values()) == {1} and conversions <= len(call_counts) <= FRAME_COUNT


def test_next_task_repeats_at_most_a_keyframe_interval(recording, call_counts, monkeypatch):
    monkeypatch.setattr(windows, "_SECONDS_PER_TASK", DURATION / 2)
    tasks = windows.plan_tasks([create_window_request(Video(recording), 1, 1, 2)], BATCH_SIZE)
    messages = list(read_tasks(tasks[:2], create_stream(thread_count=1)))
    assert sum(isinstance(message, TaskEnd) for message in messages) == 2
    opens, *_ = map(call_counts.pop, ("opens", "conversions", "resizes"))
    assert opens == 1 and call_counts.total() - len(call_counts) <= 250


def test_recording_with_large_index_is_opened_once(recording, call_counts, monkeypatch):
    def read_batches():
        messages = read_tasks(tasks, create_stream(thread_count=3))
        batches = [message for message in messages if isinstance(message, TaskBatch)]
        return [batch for _, batch in sorted(batches, key=lambda message: message.task_index)]

    monkeypatch.setattr(windows, "_SECONDS_PER_TASK", DURATION / 5)
    tasks = windows.plan_tasks([create_window_request(Video(recording), 1, 1, 2)], BATCH_SIZE)
    expected = read_batches()
    call_counts.clear()
    monkeypatch.setattr(video_file, "_LARGE_INDEX_FRAME_COUNT", FRAME_COUNT)
    np.testing.assert_array_equal(read_batches(), expected)
    assert call_counts["opens"] == 1


def test_segments_share_one_open_file(recording, call_counts):
    read_task(create_segment_requests(create_segments(recording)))
    assert call_counts["opens"] == 1


def test_shared_clips_are_read_once(recording):
    # Each window's second clip is the next window's first.
    request = create_window_request(Video(recording), 2, 1, 2)
    assert read_task([request])[1] == (request.row_count + 1) / BATCH_SIZE
    # A segment that is shorter than a clip has two distinct clips.
    videos = [Video(recording, segment=(start, start + 0.3)) for start in range(8)]
    assert read_task(create_segment_requests(videos))[1] == 2 * len(videos) / BATCH_SIZE


def test_damage_fails_only_the_segments_that_include_it(recording, monkeypatch):
    original = VideoFile.stream

    def stream_until_damage(self, times, short_side):
        for time, frame in zip(times, original(self, times, short_side), strict=True):
            if 12 < time < 13:
                raise VideoDecodeError(recording, "it is damaged")
            yield frame

    monkeypatch.setattr(VideoFile, "stream", stream_until_damage)
    videos = [*create_segments(recording), *create_segments("missing.mp4")[:2]]
    results, _ = read_task(create_segment_requests(videos))
    failed = [index for index, result in enumerate(results) if isinstance(result, Exception)]
    assert failed == [BOUNDS.index((12.03, 12.31)), len(BOUNDS), len(BOUNDS) + 1]
    np.testing.assert_array_equal(results[6][0, 0], READER.read_uniform_clips(videos[6], 10))


def test_tasks_cover_every_window_in_order():
    requests = [
        create_window_request(Video(f"{index}.mp4"), 2, 1, 2, duration)
        for index, duration in enumerate([3, 1000, *[3] * 100])
    ]
    tasks = windows.plan_tasks(requests, BATCH_SIZE)
    actual = [(r.video, index) for task in tasks for r in task for index in r.windows.indices]
    assert actual == [(r.video, index) for r in requests for index in r.windows.indices]
    row_counts = [sum(request.row_count for request in task) for task in tasks]
    assert min(row_counts[:-1]) >= 2 * BATCH_SIZE and max(row_counts) < 250


def test_closing_the_reader_stops_its_threads(recording):
    threads = set(threading.enumerate())
    tasks = [[create_window_request(Video(recording), 1, 0.1, 1)]] * 20
    with contextlib.closing(read_tasks(tasks, create_stream(thread_count=3))) as messages:
        next(messages)
        assert len(set(threading.enumerate()) - threads) == 3
    assert set(threading.enumerate()) <= threads


def test_thread_error_reaches_the_caller(recording, monkeypatch):
    monkeypatch.setattr(sampling, "crop_and_resize", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        list(read_tasks([create_segment_requests([Video(recording)])] * 3, create_stream()))
