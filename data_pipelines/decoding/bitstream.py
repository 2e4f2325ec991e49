"""Finds, without decoding, the in-band metadata that only a decoded first frame reveals."""

from collections.abc import Iterator

import av

_RECOVERY_POINT, _DISPLAY_ORIENTATION = 6, 47
_START_CODE = b"\0\0\1"


def has_startup_metadata(packet: av.Packet, codec: av.VideoCodecContext) -> bool:
    """Returns whether a stream's first `packet` can set its orientation or delay its output."""
    if codec.name == "mjpeg":
        return b"Exif\0\0" in bytes(packet)
    if codec.name not in ("h264", "hevc"):
        return False
    is_hevc = codec.name == "hevc"
    for unit in _split_nal_units(bytes(packet), codec.extradata or b"", is_hevc):
        if unit and (unit[0] >> 1 == 39 if is_hevc else unit[0] & 31 == 6):
            messages = unit[1 + is_hevc :].replace(b"\0\0\3", b"\0\0")
            if {_RECOVERY_POINT, _DISPLAY_ORIENTATION} & set(_parse_sei_types(messages)):
                return True
    return False


def _split_nal_units(data: bytes, extradata: bytes, is_hevc: bool) -> Iterator[bytes]:
    length_field = 21 if is_hevc else 4
    if len(extradata) <= length_field or extradata.startswith((_START_CODE, b"\0" + _START_CODE)):
        yield from data.split(_START_CODE)
        return
    prefix_size, end = (extradata[length_field] & 3) + 1, 0
    while (start := end + prefix_size) < len(data):
        end = start + int.from_bytes(data[end:start])
        yield data[start:end]


def _parse_sei_types(messages: bytes) -> Iterator[int]:
    """Yields each payload type. A type and a size are each a sum of bytes that ends below 255."""
    offset = 0

    def read_integer() -> int:
        nonlocal offset
        start = offset
        while messages[offset : offset + 1] == b"\xff":
            offset += 1
        offset += 1
        return sum(messages[start:offset])

    while offset < len(messages):
        yield read_integer()
        size = read_integer()
        offset += size
