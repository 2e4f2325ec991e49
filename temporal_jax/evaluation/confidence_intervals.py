"""Accuracies and their differences in percent, with 95% confidence intervals."""

import numpy as np
import scipy
from jaxtyping import Bool, Shaped

from temporal_jax.evaluation.results import Accuracy

_QUANTILE = 0.975
_SIGNS = np.array([-1, 1])


def to_percent(is_correct: Bool[np.ndarray, "..."]) -> float:
    return 100 * float(is_correct.mean())


def compute_accuracy(is_correct: Bool[np.ndarray, "*samples videos"]) -> Accuracy:
    """Uses Wilson's interval over videos, widened by the standard error over any label samples."""
    mean, video_count = is_correct.mean(), is_correct.shape[-1]
    test = scipy.stats.binomtest(round(mean * video_count), video_count)
    low, high = test.proportion_ci(method="wilson")
    radii = np.hypot([mean - low, high - mean], _compute_sample_radius(is_correct))
    return Accuracy(to_percent(is_correct), (100 * (mean + _SIGNS * radii).clip(0, 1)).tolist())


def compute_gain(
    is_correct: Bool[np.ndarray, "*samples videos"],
    is_other_correct: Bool[np.ndarray, "*samples videos"],
) -> Accuracy:
    """Returns the first accuracy minus the second, given the same videos and label samples.

    The interval is Bonett and Price's adjusted Wald interval for paired proportions, widened by the
    standard error over any label samples. It adds one video that only the first encoder gets right
    and one that only the second does, which keeps its coverage when few videos differ.
    """
    differences = is_correct.astype(float) - is_other_correct
    by_video = np.append(np.atleast_2d(differences).mean(0), _SIGNS)
    video_radius = scipy.stats.norm.ppf(_QUANTILE) * scipy.stats.sem(by_video, ddof=0)
    radius = np.hypot(video_radius, _compute_sample_radius(differences))
    bounds = (by_video.mean() + _SIGNS * radius).clip(-1, 1)
    return Accuracy(100 * float(differences.mean()), (100 * bounds).tolist())


def _compute_sample_radius(values: Shaped[np.ndarray, "*samples videos"]) -> float:
    """Returns the radius of Student's interval for the mean over label samples; 0 for one."""
    means = np.atleast_2d(values).mean(1)
    if len(means) == 1:
        return 0.0
    return scipy.stats.t.ppf(_QUANTILE, len(means) - 1) * scipy.stats.sem(means)
