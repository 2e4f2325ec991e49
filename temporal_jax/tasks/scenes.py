"""Training the autoencoder on one of its paper's generated data sets."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, cast

import jax
import numpy as np

from data_pipelines import scenes as scene_data
from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.loader import Examples, ShardSpec
from data_pipelines.scenes import coil
from data_pipelines.scenes.loader import stream_batches
from data_pipelines.scenes.sequences import SEQUENCE_LENGTH
from temporal_jax.config.schema import Config
from temporal_jax.config.serialization import serialize_config
from temporal_jax.encoders import Variables
from temporal_jax.encoders.frame import get_frame_codes
from temporal_jax.evaluation import frame_probes
from temporal_jax.evaluation import scenes as protocols
from temporal_jax.evaluation.baselines import Baseline
from temporal_jax.evaluation.results import SceneMeasurement, SceneResult
from temporal_jax.inference.batch_encoding import encode_frames, fit_batch_statistics
from temporal_jax.methods.autoencoder import MixedAutoencoder
from temporal_jax.methods.base import Weights
from temporal_jax.storage.model_state import ModelState
from temporal_jax.storage.run_directory import RunDirectory
from temporal_jax.tasks.base import DataFingerprint, Task
from temporal_jax.tasks.hashing import digest_values

_MAX_FRAME_SIZE = 128
_MAX_STEPS_PER_CALL = 50
_MAX_BYTES_PER_CALL = 1 << 25
_STATISTICS_FRAME_COUNT = 1024
_VALIDATION_FRAME_COUNT = 3000
_VALIDATION_PAIR_COUNT = 500


class SceneTask(Task):
    """Trains on sequences of moving objects, and scores how well the codes identify them."""

    channel_count = 1
    method: MixedAutoencoder

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._section, clip = cast(scene_data.ScenesConfig, config.scenes), config.clip
        if clip.frames > SEQUENCE_LENGTH or clip.size > _MAX_FRAME_SIZE:
            raise UserError(
                f"clip.frames={clip.frames} with clip.size={clip.size} is too large for generated"
                f" data. The limits are {SEQUENCE_LENGTH} frames and {_MAX_FRAME_SIZE} pixels."
            )
        batch_bytes = config.train.batch_size * clip.frames * clip.size**2
        self.max_steps_per_call = max(
            1, min(_MAX_STEPS_PER_CALL, _MAX_BYTES_PER_CALL // batch_bytes)
        )

    @property
    def scenes(self) -> scene_data.Scenes:
        config, section = self.config, self._section
        return scene_data.generate(
            section.name, config.seed, config.data.path, section.objects, config.clip.size
        )

    def compute_fingerprint(self) -> DataFingerprint:
        # Only COIL-20 comes from files. The config determines the other data sets.
        digest = hashlib.sha256(self.scenes.frames.data if self.config.data.path else b"")
        return DataFingerprint(digest.hexdigest(), len(np.unique(self.scenes.run[self._is_train])))

    def describe_data(self) -> str:
        return f"{self._is_train.sum()} frames of {self._section.name}"

    def create_iterator[T](
        self, batch_size: int, position: int, shard: ShardSpec, transform: Callable[[Examples], T]
    ) -> Generator[T, None, None]:
        return stream_batches(
            self.scenes,
            self._is_train,
            self.config.clip.frames,
            batch_size,
            self.config.seed,
            position=position,
            shard=shard,
            transform=transform,
        )

    def validate(self, weights: Weights) -> Mapping[str, float]:
        """Returns the loss, and a ridge classifier's accuracy, on the validation sequences."""
        scenes, (train, validation, pairs) = self.scenes, self._validation_sample
        gallery, queries = (
            encode_frames(self.config.encoder, weights.variables("encoder"), scenes.frames[indices])
            for indices in (train, validation)
        )
        targets = frame_probes.to_multi_hot(scenes.identity)[train]
        logits = frame_probes.predict_ridge(gallery, targets, queries)
        predictions = frame_probes.select_top_classes(logits, scenes.identity.shape[1])
        recall = frame_probes.compute_recall(predictions, scenes.identity[validation])
        total, terms = jax.device_get(_compute_validation_loss(self.method, weights, pairs))
        return {
            "validation_loss": float(total),
            **{f"validation_{name}": float(value) for name, value in terms.items()},
            "validation_top1": 100 * float(recall.mean()),
        }

    def create_untrained_variables(self, model: ModelState) -> Variables:
        """Returns the model's initialization, with running statistics of the training frames."""
        frames = self.scenes.frames[self._is_train]
        sample = frames[np.random.default_rng(0).permutation(len(frames))[:_STATISTICS_FRAME_COUNT]]
        batches = [sample[:, None, None, ..., None]]
        return fit_batch_statistics(self.config.encoder, model.create_initial_variables(), batches)

    def evaluate(self, model: ModelState, baselines: Sequence[Baseline] = ()) -> SceneResult:
        if baselines:
            raise ArgumentError(
                "baselines",
                f"Baselines are scored on labeled videos, but this run's data is"
                f" {self._section.name}. Set data to videos, or remove the baselines.",
            )
        untrained = self.create_untrained_variables(model)
        trained, unit_scores = self._measure_variables(model.variables)
        references = self._measure_variables(untrained)[0], self.measure_baseline()
        measurements = [
            dataclasses.replace(row, untrained_accuracy=initial.accuracy, raw_accuracy=raw.accuracy)
            for row, initial, raw in zip(trained, *references, strict=True)
        ]
        return SceneResult(measurements, unit_scores, model.step)

    def sample_sequences(self, count: int, frame_count: int) -> tuple[str, np.ndarray]:
        origin = "test sequences" if self._section.train_on == "half" else "the training data"
        return origin, self._sample_clips(scene_data.TEST, frame_count, count)[:, 0]

    def compute_sweep_fingerprint(self) -> DataFingerprint | None:
        if self._section.name != "coil20":
            return None
        sums = coil.read_images(self.config.data.path).sum((2, 3))
        return DataFingerprint(digest_values(sums.tolist()))

    def measure_trial(self, model: ModelState) -> list[SceneMeasurement]:
        measurements, unit_scores = self._measure_variables(model.variables)
        loss = self._measure_reconstruction(model) if self._section.train_on == "half" else None
        return [
            dataclasses.replace(row, unit_scores=unit_scores, validation_reconstruction=loss)
            for row in measurements
        ]

    def get_result_columns(self) -> dict[str, Any]:
        columns = {"scenes": self._section.name, "objects": self._section.objects}
        return super().get_result_columns() | columns

    def get_baseline_name(self) -> str:
        config = self.config
        return digest_values([serialize_config(config)["scenes"], config.seed, config.clip.size])

    def measure_baseline(self) -> list[SceneMeasurement]:
        return protocols.measure_raw_pixels(self.scenes, self._section)

    @property
    def _is_train(self) -> np.ndarray:
        return self._section.select_training_frames(self.scenes)

    @functools.cached_property
    def _validation_sample(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The indices of training frames and of validation frames, and validation frame pairs."""
        is_validation = self.scenes.role == scene_data.VALIDATION
        train, validation = (
            np.random.default_rng(0).permutation(np.flatnonzero(mask))[:_VALIDATION_FRAME_COUNT]
            for mask in (self._is_train & ~is_validation, is_validation)
        )
        pairs = self._sample_clips(scene_data.VALIDATION, 2, _VALIDATION_PAIR_COUNT)
        return train, validation, pairs

    def _sample_clips(self, role: int, frame_count: int, count: int) -> np.ndarray:
        batches = stream_batches(self.scenes, self.scenes.role == role, frame_count, count, 0)
        with contextlib.closing(batches):
            return next(batches).clips

    def _measure_reconstruction(self, model: ModelState) -> float:
        """Returns the loss on validation frames. `model` has no decoder, so its run supplies it."""
        create_networks = functools.partial(self.method.networks, clip_shape=self.config.clip.shape)
        shapes = jax.eval_shape(create_networks, jax.random.key(0))
        checkpoints = RunDirectory(model.path).checkpoints
        checksums = checkpoints.read_metadata(model.step).checksums
        networks = checkpoints.restore_networks(model.step, shapes, checksums)
        weights = Weights.from_variables({"encoder": model.variables, **networks})
        *_, pairs = self._validation_sample
        _, terms = _compute_validation_loss(self.method, weights, pairs)
        return float(terms["reconstruction"])

    def _measure_variables(
        self, variables: Variables
    ) -> tuple[list[SceneMeasurement], dict[str, float]]:
        codes = encode_frames(self.config.encoder, variables, self.scenes.frames)
        measurements = protocols.measure_features(codes, self.scenes, self._section)
        return measurements, protocols.score_unit_groups(codes, self.scenes, self.method)


@jax.jit
def _compute_validation_loss(
    method: MixedAutoencoder, weights: Weights, clips: jax.Array
) -> tuple[jax.Array, dict[str, jax.Array]]:
    clips = method.encoder.preprocess_clips(clips)
    codes = get_frame_codes(method.encoder.apply(weights.variables("encoder"), clips))
    return method.compute_objective(weights, clips[:, 0], codes[:, 0])
