"""Selects the videos to fit and to score a classifier on, and checks that the score is valid."""

import logging
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.identity.copies import find_copies
from data_pipelines.identity.history import History
from data_pipelines.sources import duplicates
from data_pipelines.videos import Video, VideoDataset, filter_labeled
from temporal_jax.evaluation.results import ScoredVideos

HOLDOUT = "held-out quarter"
_log = logging.getLogger(__name__)


class MissingLabelsError(UserError):
    """The data has too few labels to score a classifier."""


class Split(NamedTuple):
    """Labeled videos to fit on and to score on.

    Attributes:
        name: The split of the scored videos: `test`, `val` or `HOLDOUT`.
        missing_train, missing_test: The listed videos of each side that do not exist.
        excluded_count: Videos removed from `test`, because a network was fine-tuned on copies.
    """

    train: list[Video]
    test: list[Video]
    name: str
    missing_train: Sequence[str] = ()
    missing_test: Sequence[str] = ()
    excluded_count: int = 0


def select_evaluation_split(dataset: VideoDataset) -> Split:
    """Selects `test`, or else `val`, or else a holdout. A split without videos is an error."""
    train, missing_train = filter_labeled(dataset.train), dataset.missing.get("train", ())
    for name in ("test", "val"):
        videos, missing = getattr(dataset, name), dataset.missing.get(name)
        if missing is not None and not videos:
            cause = (
                f"all {len(missing)} are missing, such as {missing[0]!r}"
                if missing
                else "its directory has none"
            )
            raise UserError(f"There are no {name} videos to score: {cause}. Restore them.")
        # Some data sets publish their test videos without labels.
        if test := filter_labeled(videos):
            split = Split(train, test, name, missing_train, missing or ())
            break
    else:
        if not duplicates.has_names(train):
            raise MissingLabelsError(
                "The data has no labeled test or val split, and TFDS records have no names that"
                " would keep the clips of one recording together. Build it with such a split."
            )
        split = Split(*duplicates.split_holdout(train), HOLDOUT, missing_train)
    classes = {video.label for video in split.train}
    if len(classes) < 2 or not split.test:
        raise MissingLabelsError(
            "Scoring needs labels: at least two classes, each with two videos that are not copies"
            " of each other. Use one directory per class, a list of videos or segments with labels,"
            " or (video, label) pairs."
        )
    check_classes(split.test, classes, split.name)
    return split


def check_classes(
    videos: Sequence[Video], classes: Collection[str | None], split_name: str
) -> None:
    """Raises if the label of one of `videos` is not in `classes`."""
    if unknown := sorted({str(video.label) for video in videos} - set(classes)):
        raise UserError(
            f"The {split_name} class {unknown[0]!r} has no training videos. Use the same class"
            " names in every split."
        )


def check_coverage(split: Split, max_unreadable: float, failed: Collection[object] = ()) -> None:
    """Raises if too many videos of either side would be skipped.

    Args:
        split: Its missing test videos count, and so do videos that could not be fingerprinted.
        max_unreadable: The allowed fraction of each side, which is rounded up to whole videos.
        failed: The paths or keys of further videos that failed to decode.
    """
    sides = ("train", split.train, ()), (split.name, split.test, split.missing_test)
    for name, videos, missing in sides:
        unreadable = [
            v.path for v in videos if v.fingerprint == b"" or v.path in failed or v.key in failed
        ]
        skipped, total = [*missing, *unreadable], len(videos) + len(missing)
        if len(skipped) > math.ceil(max_unreadable * total):
            raise ArgumentError(
                "data.max_unreadable",
                f"Of {total} {name} videos, {len(missing)} are missing and {len(unreadable)} are"
                f" unreadable, such as {skipped[0]!r}. That exceeds"
                f" data.max_unreadable={max_unreadable}. Restore them or, to score the rest, raise"
                " that limit.",
            )


def exclude_learned_videos(split: Split, history: History) -> Split:
    """Raises if the network was fine-tuned on a scored video. Excludes `history.leaked`."""
    if seen := find_copies(split.test, history.fine_tuning):
        raise UserError(
            f"The network was fine-tuned on {len(seen)} of the videos to score, such as"
            f" {split.test[min(seen)].description}. Score it on others."
        )
    leaked = find_copies(split.test, history.leaked)
    if len(leaked) == len(split.test):
        raise UserError("The network was fine-tuned on copies of all the videos to score.")
    if leaked:
        _log.warning(
            "Excluding %d video(s) whose copies the network was fine-tuned on, such as %r.",
            *(len(leaked), split.test[min(leaked)].path),
        )
    test = [video for index, video in enumerate(split.test) if index not in leaked]
    return split._replace(test=test, excluded_count=split.excluded_count + len(leaked))


def count_scored_videos(split: Split, history: History) -> ScoredVideos:
    """Returns the counts for `split.test`, assuming that all of it is readable."""
    return ScoredVideos(
        split.name,
        len(split.test),
        0,
        len(split.missing_test),
        None if history.lacks_pretraining else len(find_copies(split.test, history.pretraining)),
        None if history.lacks_fine_tuning else split.excluded_count,
    )
