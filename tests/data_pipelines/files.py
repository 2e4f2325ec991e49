"""Small video files whose pixels encode each frame's index."""

from fractions import Fraction

import av
import numpy as np

from data_pipelines.videos import Video


def draw_numbered_frame(index):
    """Draws an index as eight bits along the top, and a gray patch at the lower left."""
    pixels = np.zeros((48, 64, 3), np.uint8)
    pixels[:24] = 255 * ((index >> np.arange(8).repeat(8)) & 1)[:, None]
    pixels[24:, :32] = 128
    return pixels


def encode_file(
    path,
    frames,
    *,
    codec="libx264",
    rate=25,
    configure=None,
    container=None,
    muxer=None,
    pixel_format=None,
    **options,
):
    """Encodes `av.VideoFrame`s. Other keywords are encoder options."""
    with av.open(str(path), "w", muxer, container_options=container or {}) as file:
        defaults = {"g": "10", "sc_threshold": "0", "crf": "10"} if codec == "libx264" else {}
        stream = file.add_stream(codec, rate, defaults | options)
        stream.cctx.width, stream.cctx.height = frames[0].width, frames[0].height
        stream.cctx.thread_count = 1
        if pixel_format:
            stream.cctx.pix_fmt = pixel_format
        if frames[0].time_base:
            stream.codec_context.time_base = stream.time_base = frames[0].time_base
        if configure:
            configure(stream)
        for frame in [*frames, None]:
            file.mux(stream.encode(frame))
    return str(path)


def write_numbered_video(
    path, count=30, *, timestamps=None, time_base=Fraction(1, 1000), first=0, **options
):
    """Writes 64x48 at 25 frames a second. `timestamps` are in units of `time_base`."""
    frames = [
        av.VideoFrame.from_ndarray(draw_numbered_frame(first + i), "rgb24") for i in range(count)
    ]
    for frame, timestamp in zip(frames, timestamps or (), strict=False):
        frame.pts, frame.time_base = timestamp, time_base
    return encode_file(path, frames, **options)


def remux_video(source, path, edit=list):
    """Copies a video's packets, through `edit`, into another container."""
    with av.open(source) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in edit([packet for packet in old.demux(video=0) if packet.size]):
            packet.stream = stream
            new.mux(packet)
    return str(path)


def replace_packet_data(template, data):
    """Returns a packet with other content."""
    packet = av.Packet(len(data))
    packet.update(data)
    for name in ("pts", "dts", "time_base", "is_keyframe"):
        setattr(packet, name, getattr(template, name))
    return packet


def decode_frame_indices(path, times):
    """Returns the indices of the frames displayed at `times`."""
    with Video(str(path)).open() as reader:
        return read_frame_indices(reader.read_frames(np.array(times, float), 24))


def read_frame_indices(frames):
    """Reads back the index that `write_numbered_video` drew, as eight bits along the top."""
    frames = np.asarray(frames)
    height, width = frames.shape[-3:-1]
    columns = ((np.arange(8) + 0.5) * width / 8).astype(int)
    return ((frames[..., height // 4, columns, 0] > 127) @ (1 << np.arange(8))).tolist()
