"""Trains and scores recipes on one data set, and stores each result."""

import dataclasses
import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedKFold

import temporal_jax
from benchmarks.finetuning import write_subset_manifest
from benchmarks.quality.recipes import RECIPES, Finetuning, Frozen, Pretraining
from data_pipelines import holdout, sources
from data_pipelines.file_io import write_text_atomically
from data_pipelines.videos import Video, has_segments
from temporal_jax.evaluation.feature_scores import score_features
from temporal_jax.evaluation.linear_probe import LinearProbe
from temporal_jax.evaluation.splits import Split, select_evaluation_split
from temporal_jax.evaluation.timed_features import read_timed_features
from temporal_jax.inference.feature_extraction import FeatureExtractor, Features

type Scores = dict[str, float]
_FEW_LABELS = 5
# Validation changes no weight.
_SCHEDULE = {"train.validate_every": 0, "train.checkpoint_every": 1000}


@dataclasses.dataclass(frozen=True)
class DatasetBenchmark:
    """The runs and results of the data set `data`, in `directory`."""

    data: Path
    directory: Path

    def read_scores(self, name: str, seeds: Sequence[int]) -> dict[int, Scores]:
        """Returns the results that exist, by seed."""
        files = {seed: self._get_result_file(name, seed) for seed in seeds}
        return {seed: json.loads(f.read_text()) for seed, f in files.items() if f.exists()}

    def run_recipe(self, name: str, seeds: Sequence[int]) -> None:
        """Computes and stores the results that are missing."""
        missing = [seed for seed in seeds if not self._get_result_file(name, seed).exists()]
        match RECIPES[name] if missing else None:
            case Pretraining() as recipe:
                results = self._score_pretraining(name, recipe, missing)
            case Finetuning() as recipe:
                results = (self._score_finetuning(name, recipe, seed) for seed in missing)
            case Frozen() as recipe:
                results = iter([self._score_frozen(recipe)] * len(missing))
            case None:
                return
        self.directory.mkdir(parents=True, exist_ok=True)
        for seed, scores in zip(missing, results, strict=True):
            write_text_atomically(self._get_result_file(name, seed), json.dumps(scores))

    @functools.cached_property
    def _split(self) -> Split:
        return select_evaluation_split(sources.open_dataset(self.data))

    def _get_result_file(self, name: str, seed: int) -> Path:
        return self.directory / f"{name}-{seed}.json"

    def _pretrain(self, name: str, seed: int) -> temporal_jax.Model:
        recipe = RECIPES[name]
        assert isinstance(recipe, Pretraining)
        return temporal_jax.pretrain(
            recipe.preset,
            data=self.data,
            workdir=self.directory / f"{recipe.preset if recipe.untrained else name}-{seed}",
            overrides=recipe.overrides | _SCHEDULE | {"seed": seed},
        )

    def _score_pretraining(
        self, name: str, recipe: Pretraining, seeds: Sequence[int]
    ) -> Iterator[Scores]:
        """Decodes each video once for all seeds."""
        models = [self._pretrain(name, seed) for seed in seeds]
        extractor, split = FeatureExtractor.from_config(models[0].config), self._split
        variable_sets = [
            extractor.fit_statistics(model.create_initial_variables(), split.train)
            if recipe.untrained
            else model.variables
            for model in models
        ]
        features = extractor.extract_videos([*split.train, *split.test], *variable_sets, title=name)
        return (self._score_features(features, index) for index in range(len(seeds)))

    def _score_frozen(self, recipe: Frozen) -> Scores:
        clip = {"clip.frames": recipe.frames, "clip.size": recipe.size}
        videos = [*self._split.train, *self._split.test]
        model = temporal_jax.load(recipe.reference, clip)
        return self._score_features(read_timed_features(model, videos, recipe.reference)[0], 0)

    def _score_features(self, features: Features, index: int) -> Scores:
        if features.errors:
            raise features.errors[0]
        split = self._split
        train, test = np.split(features.values[index], [len(split.train)])
        labels, targets = (np.array([v.label for v in side]) for side in (split.train, split.test))
        scores, _ = score_features([train], labels, [test], targets, True, split.train)
        few_labels = {size: score.value for size, score in scores.few_labels.items()}
        return {
            "validation": _cross_validate(train, labels, split.train),
            "top1": scores.by_name["linear_top1"].value,
            "knn": scores.by_name["knn_top1"].value,
        } | ({"few_labels": few_labels[_FEW_LABELS]} if _FEW_LABELS in few_labels else {})

    def _score_finetuning(self, name: str, recipe: Finetuning, seed: int) -> Scores:
        data, workdir = self.data, self.directory / f"{name}-{seed}"
        if count := recipe.labels_per_class:
            data = write_subset_manifest(str(data), count, seed, workdir.with_suffix(".csv"))
        temporal_jax.finetune(
            self._pretrain(recipe.start, seed) if recipe.start else None,
            data=data,
            workdir=workdir,
            config=recipe.preset,
            overrides=recipe.overrides | _SCHEDULE | {"seed": seed},
        )
        return {"top1": json.loads((workdir / "test.json").read_text())["top1"]}


def _cross_validate(features: np.ndarray, labels: np.ndarray, videos: Sequence[Video]) -> float:
    """Returns the linear top-1 over five folds of the training videos, which keep neighbors."""
    targets = np.unique(labels, return_inverse=True)[1]
    folds = (
        holdout.create_folds(videos)
        if has_segments(videos)
        else StratifiedKFold(min(5, np.bincount(targets).min())).split(features, targets)
    )
    is_correct = []
    for train, held_out in folds:
        kernel, bias = LinearProbe(features[train], targets[train]).fit_dense_layer(
            0.1, int(targets.max()) + 1
        )
        is_correct += list((features[held_out] @ kernel + bias).argmax(1) == targets[held_out])
    return 100 * float(np.mean(is_correct))
