"""How a record's frames are compressed: MPEG-2, which decodes far faster than H.264."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from data_pipelines.decoding import base
from data_pipelines.decoding.base import Frame

# A read decodes from the keyframe before it. At training rates, keyframes cost few extra bytes.
_KEYFRAME_INTERVAL = 4
# Decoding time grows with size, so the coarsest quantizer that reaches the PSNR is used.
_QUANTIZERS, _MIN_PSNR = (5, 4, 3, 2), 36.3
_MAX_SIDE = 4094


def encode_frames(frames: Sequence[Frame]) -> list[bytes]:
    """Returns one packet for each frame. Rounds the height and width up to even values."""
    height, width = (min(side + side % 2, _MAX_SIDE) for side in frames[0].shape[:2])
    frames = [base.resize_frame(frame, (width, height)) for frame in frames]
    for quantizer in _QUANTIZERS:
        packets = _encode_at_quantizer(frames, quantizer)
        decoded = decode_packets(packets, np.arange(len(packets)), None)
        error = sum(cv2.norm(a, b, cv2.NORM_L2SQR) for a, b in zip(frames, decoded, strict=True))
        if error / (len(frames) * frames[0].size) <= 255**2 / 10 ** (_MIN_PSNR / 10):
            break
    return packets


def _encode_at_quantizer(frames: Sequence[Frame], quantizer: int) -> list[bytes]:
    encoder, reformatter = av.CodecContext.create("mpeg2video", "w"), VideoReformatter()
    height, width = frames[0].shape[:2]
    encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuv420p"
    encoder.time_base, encoder.thread_count = Fraction(1, 25), 1
    encoder.qmin = encoder.qmax = quantizer
    encoder.framerate, lagrange_multiplier = (
        Fraction(25),
        str(118 * quantizer),
    )  # FFmpeg's lambda for it.
    encoder.options = {
        "g": str(_KEYFRAME_INTERVAL),
        "bf": "0",
        "sc_threshold": "1000000000",
        "flags": "+low_delay",
        "mbd": "rd",
        "trellis": "1",
        "intra_vlc": "1",
        "lmin": lagrange_multiplier,
        "lmax": lagrange_multiplier,
    }
    packets = []
    for index, pixels in enumerate(frames):
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame = reformatter.reformat(frame, width, height, "yuv420p", threads=1)
        frame.pts = index
        packets += encoder.encode(frame)
    return [bytes(packet) for packet in packets + encoder.encode(None)]


def decode_packets(
    packets: Sequence[bytes], indices: np.ndarray, short_side: int | None
) -> Iterator[Frame]:
    """Yields the frames at the ascending `indices`."""
    decoder, reformatter = av.CodecContext.create("mpeg2video", "r"), VideoReformatter()
    decoder.thread_count, position = 1, 0
    for index in indices.tolist():
        for packet_index in range(max(position, index - index % _KEYFRAME_INTERVAL), index + 1):
            # A packet made straight from bytes lacks the zeros that the decoder reads past its end.
            data = packets[packet_index]
            packet = av.Packet(len(data))
            packet.update(data)
            (frame,) = decoder.decode(packet)
        position = index + 1
        size = base.compute_output_size(frame.width, frame.height, short_side)
        yield reformatter.reformat(frame, *size, "rgb24", threads=1).to_ndarray()
