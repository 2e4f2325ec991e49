"""Helpers for the tests of segments."""

import os

from data_pipelines.videos import Video


def list_rows(videos):
    return [(os.path.basename(video.path), *video.segment, video.label) for video in videos]


def create_segments(path, labels, length=1.0, period=1.0):
    """Returns a segment for each label, of a file that need not exist."""
    return [
        Video(path, path, label, segment=(index * period, index * period + length))
        for index, label in enumerate(labels)
    ]
