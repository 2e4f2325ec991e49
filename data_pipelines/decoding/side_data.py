"""Palettes and codec headers, which a demuxer emits only on the packet where they change."""

import bisect
from collections.abc import Iterable, Sequence

import av
from av.packet import PacketSideData, packet_sidedata_type_from_literal

# The ascending timestamps from which each value applies.
Changes = list[tuple[int, PacketSideData]]


def may_change(format_name: str, head: Sequence[av.Packet]) -> bool:
    """Returns whether a stream whose first packets are `head` needs `collect_changes`."""
    return format_name == "flv" or any(packet.has_sidedata("palette") for packet in head[:1])


def collect_changes(packets: Iterable[tuple[int, av.Packet]], stream: av.VideoStream) -> Changes:
    """Returns the changes in all of the timestamped `packets` of `stream`."""
    changes = [
        (timestamp, packet.get_sidedata(kind))
        for timestamp, packet in packets
        for kind in ("palette", "new_extradata")
        if packet.has_sidedata(kind)
    ]
    if changes and changes[0][1].data_type == "new_extradata" and stream.cctx.extradata:
        kind = packet_sidedata_type_from_literal("new_extradata")
        initial = PacketSideData(kind, len(stream.cctx.extradata))  # type: ignore[call-arg]
        initial.update(stream.cctx.extradata)
        changes.insert(0, (changes[0][0] - 1, initial))
    return changes


def attach_current(packet: av.Packet, timestamp: int, changes: Changes) -> av.Packet:
    """Gives `packet` the value that applies at `timestamp`. A seek leaves it absent or stale."""
    end = bisect.bisect_right(changes, timestamp, key=lambda change: change[0])
    packet.set_sidedata(changes[max(end - 1, 0)][1])
    return packet
