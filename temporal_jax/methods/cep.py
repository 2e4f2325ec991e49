"""Cycle Encoding Prediction (Yang, Mirmehdi and Burghardt, 2021)."""

import functools
import itertools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from data_pipelines.errors import UserError
from data_pipelines.views import Adjacent, Views
from temporal_jax import losses
from temporal_jax.encoders.base import ClipShape, EncoderOutput, NormFactory, Variables
from temporal_jax.layers.mlp import MLP
from temporal_jax.layers.norm import TemporalGroupNorm
from temporal_jax.layers.shared_dense import create_shared_product
from temporal_jax.losses.contrastive import compute_candidate_logits, l2_normalize
from temporal_jax.losses.cycle import FUTURE, PAST, PRESENT, Predictor, compute_direction_accuracy
from temporal_jax.methods.base import Batch, Context, Outcome, PyTree, Teacher, Weights
from temporal_jax.methods.cep_config import CEPConfig
from temporal_jax.methods.memory_bank import Bank, is_easy_negative
from temporal_jax.methods.video import VideoMethod

# Equations 1 and 2 predict forward from past and present, and backward from present and future.
_TARGET_INDICES = (PRESENT, FUTURE, PAST, PRESENT)
# For each of those four predictions, one prediction of each of the other two times.
_HARD_NEGATIVE_INDICES = ((1, 2), (0, 2), (1, 3), (1, 2))
# The four predictions and the steps of the six cycles. Half of them are in each direction.
_PREDICTOR_CALL_COUNT = 4 + 16
_AUGMENT_STREAM, _NOISE_STREAM, _BANK_SLOT_STREAM, _BANK_AUGMENT_STREAM = range(4)


class CEP(VideoMethod):
    """Learns embeddings in which a video's past and future are predictable, and cycles close.

    With `invariant_share`, that part of the embedding is trained for coherence across the clip
    triplet, as in the mixed-representation autoencoder, and only the rest is predicted.
    """

    recipe: CEPConfig
    combination_order = 1

    @property
    def views(self) -> tuple[Views, ...]:
        return (Adjacent(3, alike=not self.recipe.obfuscate),)

    @property
    def teachers(self) -> Mapping[str, Teacher]:
        config, teachers = self.recipe, {}
        if config.bank != "none" or config.target == "proxy":
            teachers["proxy"] = Teacher(("encoder", "head"), config.proxy_momentum)
        if config.target == "lagged":
            teachers["lagged"] = Teacher(("encoder", "head"), 0.0, config.target_lag)
        return teachers

    def check_clip_shape(self, clip_shape: ClipShape) -> None:
        if self.recipe.preserve_time and self._count_output_frames(clip_shape) == 1:
            raise UserError(
                f"cep.preserve_time needs several output frames, but {self.encoder.name} reduces"
                f" clip.frames={clip_shape[0]} to 1. Raise clip.frames, or use an encoder such as"
                " slowfast."
            )

    def networks(self, key: jax.Array, clip_shape: ClipShape) -> Mapping[str, Variables]:
        keys = jax.random.split(key, 4)
        size = self._get_embedding_size(clip_shape) - self.recipe.invariant_units
        predictor, inputs = self._create_predictor(size), jnp.zeros((1, 1, size + size // 2))
        networks = {
            "head": self._create_head(False).init(keys[1], self.blank_features(clip_shape)),
            "forward": predictor.init(keys[2], inputs),
        }
        if not self.recipe.shared_predictor:
            networks["backward"] = predictor.init(keys[3], inputs)
        return networks

    def memory(self, clip_shape: ClipShape) -> PyTree:
        if self.recipe.bank == "none":
            return {}
        if self.recipe.bank == "static":
            entry_shape = (self._get_embedding_size(clip_shape),)
            return Bank.empty(self.recipe.bank_size, entry_shape, jnp.float32)
        return Bank.empty(self.recipe.bank_size, clip_shape, jnp.uint8)

    def loss(
        self,
        weights: Weights,
        teachers: Mapping[str, Weights],
        memory: PyTree,
        batch: Batch,
        context: Context,
    ) -> Outcome:
        config, clips = self.recipe, self.augmented(batch, context.fork(_AUGMENT_STREAM))
        z, batch_stats = self._embed_clips(weights, clips, context)

        @functools.cache
        def embed_with_encoder(name: str) -> jax.Array:
            return z if name == "online" else self._embed_clips(teachers[name], clips, context)[0]

        targets, invariant_count = embed_with_encoder(config.target), config.invariant_units
        negatives, mask = self._collect_easy_negatives(targets, teachers, memory, batch, context)
        variable, *candidates = (x[..., invariant_count:] for x in (z, targets, negatives))
        predictors = self._bind_predictors(weights, variable.shape, context.fork(_NOISE_STREAM))
        prediction, metrics = self._compute_prediction_loss(predictors, mask, variable, *candidates)
        past, present, future = variable.swapaxes(0, 1)
        references = None
        if config.cycle_reference == "target":
            references = jnp.unstack(candidates[0], axis=1)
        cycle = losses.cycle_closure(
            past, present, future, *predictors, grouped=True, references=references
        )
        terms = {"prediction": prediction, "cycle": cycle}
        total = config.prediction_weight * prediction + config.cycle_weight * cycle
        if config.instance_weight:
            inputs = (x[..., : invariant_count or None] for x in (z, targets, negatives))
            terms["instance"] = self._compute_instance_loss(mask, *inputs)
            total += config.instance_weight * terms["instance"]
        if invariant_count:
            # Means over the units make the weight independent of `invariant_share`.
            invariant = losses.standardize_units(z[..., :invariant_count], context.axis_name)
            coherence = losses.temporal_coherence(invariant, jnp.ones(invariant_count))
            terms["coherence"] = coherence / invariant_count
            terms["correlation"] = (
                losses.compute_correlation_penalty(invariant, context.axis_name) / invariant_count
            )
            slowness = terms["coherence"] + config.decorrelation * terms["correlation"]
            total += config.coherence_weight * slowness

        if config.bank != "none":
            entries = embed_with_encoder("proxy") if config.bank == "static" else batch.clips
            memory = memory.push(context.gather(entries[:, PRESENT]), context.gather(batch.video))
        return Outcome(total, terms, metrics, z, batch_stats, memory)

    def _compute_prediction_loss(
        self,
        predictors: tuple[Predictor, Predictor],
        easy_mask: Bool[Array, "b n"],
        z: Float[Array, "b 3 d"],
        targets: Float[Array, "b 3 d"],
        easy_negatives: Float[Array, "n d"],
    ) -> tuple[jax.Array, dict[str, jax.Array]]:
        """Equation 6 averaged over the four predictions, and the accuracies in percent."""
        forward, backward = predictors
        temperature, hard_count = self.recipe.temperature, self.recipe.hard_negatives
        predictions = jnp.concatenate([forward(z[:, :FUTURE]), backward(z[:, PRESENT:])], 1)
        predictions = predictions.swapaxes(0, 1)
        hard_negatives = [
            jnp.stack(
                [targets[:, time] for time in range(3) if time != target_index]
                + [predictions[index] for index in indices],
                1,
            )
            for target_index, indices in zip(_TARGET_INDICES, _HARD_NEGATIVE_INDICES, strict=True)
        ]
        anchors = jnp.concatenate([targets[:, index] for index in _TARGET_INDICES])
        mask = jnp.tile(jnp.pad(easy_mask, ((0, 0), (hard_count, 0)), constant_values=True), (4, 1))
        inputs = (
            anchors,
            jnp.concatenate(predictions),
            jnp.concatenate(hard_negatives)[:, :hard_count],
        )
        logits = compute_candidate_logits(*inputs, temperature, shared=easy_negatives, mask=mask)
        exceeds_negative = logits[:, :1] > logits[:, 1:]
        _, predicted_future, predicted_past, _ = predictions
        metrics = {
            "pretext_accuracy": 100 * exceeds_negative.all(1).mean(),
            "direction_accuracy": compute_direction_accuracy(
                predicted_past, predicted_future, targets[:, PAST], targets[:, FUTURE]
            ),
        }
        if len(easy_negatives):
            metrics["pretext_accuracy_easy"] = 100 * exceeds_negative[:, hard_count:].all(1).mean()
        return losses.info_nce(*inputs, temperature, shared=easy_negatives, mask=mask), metrics

    def _compute_instance_loss(
        self,
        easy_mask: Bool[Array, "b n"],
        z: Float[Array, "b 3 d"],
        targets: Float[Array, "b 3 d"],
        easy_negatives: Float[Array, "n d"],
    ) -> jax.Array:
        """InfoNCE whose positives are the other clips of the same video."""
        pairs = list(itertools.permutations(range(3), 2))
        anchors = jnp.concatenate([z[:, first] for first, _ in pairs])
        positives = jnp.concatenate([targets[:, second] for _, second in pairs])
        no_negatives = jnp.zeros((len(anchors), 0, anchors.shape[1]))
        mask, temperature = jnp.tile(easy_mask, (len(pairs), 1)), self.recipe.temperature
        return losses.info_nce(
            anchors, positives, no_negatives, temperature, shared=easy_negatives, mask=mask
        )

    def _collect_easy_negatives(
        self,
        targets: jax.Array,
        teachers: Mapping[str, Weights],
        bank: Bank,
        batch: Batch,
        context: Context,
    ) -> tuple[Float[Array, "n d"], Bool[Array, "b n"]]:
        """Returns embeddings from the batch and the bank, and which are valid for each example."""
        config = self.recipe
        entries, videos = [jnp.zeros((0, targets.shape[2]))], [jnp.zeros(0, jnp.int32)]
        if config.batch_negatives:
            entries.append(context.gather(targets).reshape(-1, targets.shape[2]))
            videos.append(jnp.repeat(context.gather(batch.video), 3))
        if config.bank != "none":
            slots = bank.sample_slots(context.fork(_BANK_SLOT_STREAM).key, config.bank_samples)
            videos.append(bank.video_indices[slots])
            if config.bank == "static":
                entries.append(bank.entries[slots])
            else:
                entries.append(self._embed_bank_clips(teachers["proxy"], bank, slots, context))
        return jnp.concatenate(entries), is_easy_negative(batch.video, jnp.concatenate(videos))

    def _embed_bank_clips(
        self, proxy: Weights, bank: Bank, slots: jax.Array, context: Context
    ) -> jax.Array:
        """Encodes the clips in `slots` with the proxy encoder, sharded over the devices.

        It uses running statistics, so neither the sharding nor an empty slot affects the result.
        """
        shard_size = -(-len(slots) // context.device_count)
        clips = bank.entries[slots[context.get_global_indices(shard_size) % len(slots)], None]
        clips = self.augment(context.fork(_BANK_AUGMENT_STREAM).keys(shard_size), clips)
        features = self._pool_output(self.encoder.apply(proxy.variables("encoder"), clips))
        z = jnp.asarray(self._create_head(False).apply(proxy.variables("head"), features))
        return context.gather(self._flatten_embeddings(z)[:, 0])[: len(slots)]

    def _embed_clips(
        self, weights: Weights, clips: jax.Array, context: Context
    ) -> tuple[Float[Array, "b 3 d"], dict[str, PyTree]]:
        """The paper's e(X), with the updated running statistics."""
        output, batch_stats = self.apply_encoder(weights, clips, context)
        head = self._create_head(True, context.axis_name)
        z, head_stats = weights.train("head", head, self._pool_output(output))
        return self._flatten_embeddings(z), batch_stats | head_stats

    def _pool_output(self, output: EncoderOutput) -> Float[Array, "b g *t f"]:
        if self.recipe.preserve_time:
            return output.feature_map.mean((3, 4), dtype=jnp.float32)
        return output.pooled

    def _flatten_embeddings(self, z: Float[Array, "b g *t e"]) -> Float[Array, "b g d"]:
        """Concatenates any time axis, and normalizes the invariant and the variable part."""
        z, invariant_count = z.reshape(*z.shape[:2], -1), self.recipe.invariant_units
        parts = jnp.split(z, [invariant_count] if invariant_count else [], 2)
        return jnp.concatenate([self._normalize_length(part) for part in parts], 2)

    def _count_output_frames(self, clip_shape: ClipShape) -> int:
        return self.encoder.get_output_shapes(clip_shape).feature_map.shape[2]

    def _get_embedding_size(self, clip_shape: ClipShape) -> int:
        frame_count = self._count_output_frames(clip_shape) if self.recipe.preserve_time else 1
        return frame_count * self.recipe.embedding_size

    def _bind_predictors(
        self, weights: Weights, shape: tuple[int, ...], context: Context
    ) -> tuple[Predictor, Predictor]:
        """Returns the forward and backward predictors on `[b, g, d]`. Each call gets new noise."""
        row_count, _, size = shape
        noise_shape = _PREDICTOR_CALL_COUNT, size // 2
        noise = jax.vmap(lambda key: jax.random.normal(key, noise_shape))(context.keys(row_count))
        unused_noise = list(self.recipe.compute_noise_std(size) * noise.swapaxes(0, 1))
        predictor = self._create_predictor(size, context.axis_name)

        def bind_network(network: str) -> Predictor:
            products = {
                name: create_shared_product(layer["kernel"], row_count, _PREDICTOR_CALL_COUNT // 2)
                for name, layer in weights.params[network].items()
                if "kernel" in layer
            }

            def predict_embeddings(z: jax.Array) -> jax.Array:
                noise = jnp.stack([unused_noise.pop() for _ in range(z.shape[1])], 1)
                inputs = jnp.concatenate([z, noise], 2)
                z = jnp.asarray(predictor.apply(weights.variables(network), inputs, products))
                z = jax.nn.relu(z) if self.recipe.predictor_final_relu else z
                return self._normalize_length(z)

            return predict_embeddings

        backward_network = "forward" if self.recipe.shared_predictor else "backward"
        return bind_network("forward"), bind_network(backward_network)

    def _create_head(self, train: bool, axis_name: str | None = None) -> MLP:
        norm = self.encoder.norm_layer(train, axis_name)
        return self._create_mlp(self.recipe.head_layers, self.recipe.embedding_size, norm)

    def _create_predictor(self, size: int, axis_name: str | None = None) -> MLP:
        # Its groups are unrelated predictions in one call, so even Sync-BN keeps them separate.
        return self._create_mlp(4, size, functools.partial(TemporalGroupNorm, True, axis_name))

    def _create_mlp(self, layer_count: int, output_size: int, norm: NormFactory) -> MLP:
        widths = (self.recipe.hidden_size,) * (layer_count - 1) + (output_size,)
        return MLP(widths, norm if self.recipe.normalise_heads else None)

    def _normalize_length(self, z: jax.Array) -> jax.Array:
        return l2_normalize(z) if self.recipe.unit_length else z
