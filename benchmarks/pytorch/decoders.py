"""The decoders that PyTorch programs use. Each scales frames while it decodes them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class _Decoder(NamedTuple):
    frame_count: int
    frame_rate: float
    read_frames: Callable[[np.ndarray], np.ndarray]


def _open_decord(path: str, size: tuple[int, int]) -> _Decoder:
    import decord

    reader = decord.VideoReader(path, decord.cpu(), *size, num_threads=1)
    return _Decoder(len(reader), reader.get_avg_fps(), lambda i: reader.get_batch(i).asnumpy())


def _open_torchcodec(path: str, size: tuple[int, int]) -> _Decoder:
    from torchcodec import decoders, transforms

    # The approximate mode does not scan the file, and is exact at a constant frame rate.
    reader = decoders.VideoDecoder(
        path,
        dimension_order="NHWC",
        seek_mode="approximate",
        transforms=[transforms.Resize(size[::-1])],
    )
    rate = reader.metadata.average_fps or 0.0
    return _Decoder(len(reader), rate, lambda i: reader.get_frames_at(i.tolist()).data.numpy())


DECODERS = {"decord": _open_decord, "torchcodec": _open_torchcodec}
