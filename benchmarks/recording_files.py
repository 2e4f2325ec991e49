"""Writes long H.264 recordings cheaply: one minute is encoded, and its packets are repeated."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np

from data_pipelines import synthetic
from data_pipelines.decoding.loading import read_video

_FRAME_RATE = 25
_NOISE_FRAME_COUNT, _NOISE_DEVIATION, _TEXTURE_DEVIATION = 31, 3, 12


def encode_minute(path: Path, size: tuple[int, int], source: Path | None) -> None:
    """Encodes `source` in a loop, or else generated motion, with x264's default settings."""
    frames = itertools.cycle(read_video(source)) if source else _generate_frames(size)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", _FRAME_RATE)
        stream.codec_context.width, stream.codec_context.height = size
        for frame in itertools.islice(frames, 60 * _FRAME_RATE):
            pixels = cv2.resize(frame, size, interpolation=cv2.INTER_CUBIC).astype(np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


def repeat_minute(minute_path: Path, path: Path, minute_count: int) -> None:
    """Concatenates copies of the file that `encode_minute` wrote, without decoding it."""
    with av.open(str(path), "w") as output:
        for index in range(minute_count):
            with av.open(str(minute_path)) as minute:
                source = minute.streams.video[0]
                if not index:
                    stream = output.add_stream_from_template(source)
                for packet in minute.demux(source):
                    if packet.pts is not None and packet.dts is not None and source.time_base:
                        offset = round(60 * index / source.time_base)
                        packet.pts, packet.dts = packet.pts + offset, packet.dts + offset
                        packet.stream = stream
                        output.mux(packet)


def _generate_frames(size: tuple[int, int]) -> Iterator[np.ndarray]:
    """Yields moving shapes with a fixed texture and sensor noise, as a fixed camera records."""
    rng, shape = np.random.default_rng(0), (size[1], size[0], 1)
    texture = rng.normal(0, _TEXTURE_DEVIATION, shape)
    noise = rng.normal(texture, _NOISE_DEVIATION, (_NOISE_FRAME_COUNT, *shape)).astype(np.int16)
    for motion in itertools.cycle(synthetic.MOTIONS):
        for frame in synthetic.render_motion(motion, rng):
            noisy = cv2.resize(frame, size) + noise[rng.integers(_NOISE_FRAME_COUNT)]
            yield noisy.clip(0, 255).astype(np.uint8)
