"""What the quality benchmark trains, and which pairs of results it compares."""

from typing import Any, NamedTuple


class Pretraining(NamedTuple):
    """A preset, whose frozen features are scored. With `untrained`, those of its initialization."""

    preset: str
    overrides: dict[str, Any] = {}  # noqa: RUF012
    untrained: bool = False


class Frozen(NamedTuple):
    """A published model. It has no seed."""

    reference: str
    frames: int = 8
    size: int = 112


class Finetuning(NamedTuple):
    """A classifier, from the run of the recipe `start` or from scratch. 0 labels means all."""

    preset: str
    start: str | None
    labels_per_class: int
    overrides: dict[str, Any] = {}  # noqa: RUF012


# 12 triplets have about as many clips as a batch of `auto`.
_PREDICTION = {"coherence.prediction_weight": 1.0, "train.batch_size": 12}
_CYCLE = _PREDICTION | {"coherence.cycle_weight": 1.0}
RECIPES: dict[str, Pretraining | Frozen | Finetuning] = {
    "auto": Pretraining("auto"),
    "untrained": Pretraining("auto", untrained=True),
    "auto_dinov2": Pretraining("auto_dinov2"),
    "resnet18": Frozen("hf://timm/resnet18.a1_in1k"),
    "dinov2_small": Frozen("hf://facebook/dinov2-small"),
    "vjepa2": Frozen("hf://facebook/vjepa2-vitl-fpc64-256"),
    "prediction": Pretraining("auto", _PREDICTION),
    "cycle": Pretraining("auto", _CYCLE),
    "cycle_sync_bn": Pretraining("auto", _CYCLE | {"encoder.norm": "bn"}),
    "temporal": Pretraining("auto", {"coherence.temporal_weight": 1.0, "train.batch_size": 12}),
    "finetune": Finetuning("finetune_auto", "auto", 0),
    "finetune_5": Finetuning("finetune_auto", "auto", 5),
    # The preset's learning rate is too low for a classifier that starts from random weights.
    "scratch_flow_5": Finetuning("finetune_auto", None, 5, {"optimizer.learning_rate": 1e-3}),
    "scratch_resnet_5": Finetuning("finetune_small", None, 5),
}
# Each effect is the first recipe's score minus the second's.
EFFECTS = {
    "training": ("auto", "untrained"),
    "joining DINOv2": ("auto_dinov2", "auto"),
    "prediction loss": ("prediction", "auto"),
    "cycle loss": ("cycle", "prediction"),
    "Sync-TGN": ("cycle", "cycle_sync_bn"),
    "temporal coherence": ("temporal", "auto"),
    "fine-tuning over the probe": ("finetune", "auto"),
    "pretraining, over flow from scratch": ("finetune_5", "scratch_flow_5"),
    "pretraining, over ResNet from scratch": ("finetune_5", "scratch_resnet_5"),
}
