import itertools
import re

import cv2
import numpy as np
import pytest

from data_pipelines.videos import Video, VideoDataset
from temporal_jax.reports.neighbors import render_neighbors
from temporal_jax.reports.times import format_time
from tests.exploration import files
from tests.exploration.models import create_model


@pytest.fixture
def recording(tmp_path):
    files.write_recording(tmp_path / "a.mp4", 25)
    return Video(str(tmp_path / "a.mp4"), "a.mp4")


def read_bounds(figure):
    return tuple(map(float, re.fullmatch(r"a\.mp4\n0:(.*)-0:(.*)", figure.caption).groups()))


@pytest.mark.slow
def test_recording_shows_disjoint_moments(recording):
    # A window of 2/3 s is not a whole number of frames.
    gallery = render_neighbors(create_model(clip__fps=3), VideoDataset([recording]))
    assert [len(row) for row in gallery.rows] == [6] * 8
    for row in gallery.rows:
        assert all(a[1] <= b[0] for a, b in itertools.pairwise(sorted(map(read_bounds, row))))
        for figure in row:
            strip = cv2.imdecode(np.frombuffer(figure.png, np.uint8), cv2.IMREAD_GRAYSCALE)
            assert strip.shape == (24, 3 * 32 + 2)
            assert np.median(strip) == pytest.approx(10 * np.mean(read_bounds(figure)), abs=4)


@pytest.mark.slow
def test_held_out_block_gives_queries(recording):
    train, val = (recording._replace(segment=segment) for segment in [(0, 20.5), (21, 25)])
    rows = render_neighbors(create_model(), VideoDataset([train], [val])).rows
    assert min(read_bounds(row[0])[0] for row in rows) >= 21
    assert max(read_bounds(figure)[1] for row in rows for figure in row[1:]) <= 20.5


@pytest.mark.slow
def test_segments_of_listed_recording_do_not_change_moments(recording):
    model = create_model()
    segments = [recording._replace(segment=(i, i + 0.5), label="x") for i in range(20)]
    expected = render_neighbors(model, VideoDataset([recording], [recording]))
    videos = [*segments[:1], recording, *segments[1:]]
    assert render_neighbors(model, VideoDataset(videos, videos)) == expected


@pytest.mark.slow
def test_segments_show_labels(recording):
    segments = [recording._replace(segment=(i, i + 1), label=f"class {i}") for i in range(6)]
    gallery = render_neighbors(create_model(), VideoDataset(segments))
    assert gallery.rows[0][0].caption == "a.mp4\n0:00.00-0:01.00\nclass 0"


@pytest.mark.parametrize(
    ("seconds", "expected"), [(1.5, "0:01.50"), (59.999, "1:00.00"), (3725, "1:02:05.00")]
)
def test_time_format(seconds, expected):
    assert format_time(seconds) == expected
