"""A score, and the videos that it covers."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Interval = Sequence[float]


class Accuracy(NamedTuple):
    """A score and its 95% confidence interval."""

    value: float
    interval: Interval


class ScoredVideos(NamedTuple):
    """What a result covers. A count of seen videos is None if the model has no record."""

    split: str
    test_count: int
    unreadable_count: int
    missing_count: int
    seen_in_pretraining: int | None
    seen_in_fine_tuning: int | None

    def to_dict(self) -> dict[str, Any]:
        return {
            "split": self.split,
            "test_videos": self.test_count,
            "unreadable_videos": self.unreadable_count,
            "missing_videos": self.missing_count,
            "seen_in_pretraining": self.seen_in_pretraining,
            "seen_in_fine_tuning": self.seen_in_fine_tuning,
        }

    @staticmethod
    def from_dict(stored: Mapping[str, Any]) -> "ScoredVideos":
        """Results of format 2 runs lack the last three counts."""
        return ScoredVideos(
            stored["split"],
            stored["test_videos"],
            stored["unreadable_videos"],
            stored.get("missing_videos", 0),
            stored.get("seen_in_pretraining", 0),
            stored.get("seen_in_fine_tuning", 0),
        )
