"""Generated videos, and re-encoded copies of them."""

import av
import cv2
import numpy as np

from data_pipelines import read_video
from tests.data_pipelines.files import encode_file


def render_fixed_camera(seed, frame_count=100, radius=7):
    """Returns a subject that moves randomly over a shared background, with sensor noise."""
    rng = np.random.default_rng(seed)
    noise = np.random.default_rng(0).integers(40, 216, (9, 12, 3), np.uint8)
    frames = np.repeat(cv2.resize(noise, (96, 72))[None], frame_count, 0)
    path = cv2.GaussianBlur(rng.normal(size=(frame_count, 2)), (1, 0), 0, sigmaY=4) * 50 + (48, 36)
    for frame, center in zip(frames, (16 * path).astype(int).tolist(), strict=True):
        if radius:
            cv2.circle(frame, center, 16 * radius, (240, 240, 240), -1, cv2.LINE_AA, 4)
    return np.uint8(np.clip(frames + rng.normal(0, 2, frames.shape), 0, 255))


def write_frames(path, frames, crf="20", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    video_frames = [av.VideoFrame.from_ndarray(np.ascontiguousarray(x), "rgb24") for x in frames]
    defaults = {} if "codec" in options else {"preset": "veryfast", "crf": crf, "g": "250"}
    return encode_file(path, video_frames, **defaults | options)


def reencode_video(source, path, frames=slice(None), size=None, rate=25, **options):
    pixels = read_video(source)[frames]
    if size:
        pixels = [cv2.resize(frame, size, interpolation=cv2.INTER_AREA) for frame in pixels]
    return write_frames(path, pixels, rate=rate, **{"crf": "28"} | options)
