"""The videos that a network has been trained on, as runs and exports store them."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from data_pipelines.videos import Video, has_segments

_DIGEST_BYTES = 16
# The stored names of `History`'s lists of videos.
_ROLES = ("pretraining", "fine_tuning", "leaked")
_WHOLE_VIDEO = 0.0, math.inf


@dataclasses.dataclass(frozen=True)
class History:
    """Digests, fingerprints and the ranges of segments, without names or paths.

    Attributes:
        pretraining: The videos that it was trained on without labels.
        fine_tuning: The videos whose labels it learned.
        leaked: Copies of its held-out videos, whose labels it learned in a format 2 run.
        lacks_pretraining, lacks_fine_tuning: Whether that list is incomplete, because the network
            descends from a run or export that stored no fingerprints.
    """

    pretraining: Sequence[Video] = ()
    fine_tuning: Sequence[Video] = ()
    leaked: Sequence[Video] = ()
    lacks_pretraining: bool = False
    lacks_fine_tuning: bool = False

    def merge(self, other: "History") -> "History":
        """Returns both histories' videos, each once."""
        return History(
            pretraining=_deduplicate([*self.pretraining, *other.pretraining]),
            fine_tuning=_deduplicate([*self.fine_tuning, *other.fine_tuning]),
            leaked=_deduplicate([*self.leaked, *other.leaked]),
            lacks_pretraining=self.lacks_pretraining or other.lacks_pretraining,
            lacks_fine_tuning=self.lacks_fine_tuning or other.lacks_fine_tuning,
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {"incomplete": np.array([self.lacks_pretraining, self.lacks_fine_tuning])}
        for role in _ROLES:
            videos = getattr(self, role)
            if has_segments(videos):  # Each recording is stored once.
                recordings = {video.digest: video for video in videos}
                indices = {digest: index for index, digest in enumerate(recordings)}
                rows = [(indices[v.digest], *(v.segment or _WHOLE_VIDEO)) for v in videos]
                arrays[f"{role}/segments"], videos = np.array(rows), list(recordings.values())
            fingerprints = [video.fingerprint or b"" for video in videos]
            arrays[f"{role}/digests"] = pack_digests(video.digest for video in videos)
            arrays[f"{role}/lengths"] = np.array(list(map(len, fingerprints)), np.int64)
            arrays[f"{role}/fingerprints"] = np.frombuffer(b"".join(fingerprints), np.uint8)
        return arrays

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "History":
        def read_videos(role: str) -> list[Video]:
            data, digests = arrays[f"{role}/fingerprints"], arrays[f"{role}/digests"]
            bounds = itertools.pairwise([0, *arrays[f"{role}/lengths"].cumsum().tolist()])
            videos = [
                Video("", digest=digest, fingerprint=data[start:end].tobytes())
                for digest, (start, end) in zip(unpack_digests(digests), bounds, strict=True)
            ]
            if (segments := arrays.get(f"{role}/segments")) is None:
                return videos
            return [
                videos[int(i)]._replace(
                    segment=None if (start, end) == _WHOLE_VIDEO else (start, end)
                )
                for i, start, end in segments.tolist()
            ]

        pretraining, fine_tuning, leaked = map(read_videos, _ROLES)
        return History(pretraining, fine_tuning, leaked, *arrays["incomplete"].tolist())


NO_HISTORY = History()


def pack_digests(digests: Iterable[str]) -> np.ndarray:
    """Returns a row of bytes for each digest, with zeros for an empty one."""
    data = b"".join(bytes.fromhex(digest).ljust(_DIGEST_BYTES, b"\0") for digest in digests)
    return np.frombuffer(data, np.uint8).reshape(-1, _DIGEST_BYTES)


def unpack_digests(rows: np.ndarray) -> list[str]:
    return [row.tobytes().hex() if row.any() else "" for row in rows]


def _deduplicate(videos: Sequence[Video]) -> list[Video]:
    return list({(v.digest, v.segment): v for v in videos if v.digest}.values())
