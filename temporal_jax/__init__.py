"""Self-supervised video representation learning in JAX and Flax."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from data_pipelines.sources import list_videos
    from temporal_jax.api.datasets import inspect, prepare
    from temporal_jax.api.exploration import cluster, explore, load_index, search
    from temporal_jax.api.outputs import export, report
    from temporal_jax.api.training import create_train_step, dry_run, finetune, pretrain, sweep
    from temporal_jax.exploration.index import EmbeddingIndex
    from temporal_jax.model import Model, load

__all__ = [
    "EmbeddingIndex",
    "Model",
    "cluster",
    "create_train_step",
    "dry_run",
    "explore",
    "export",
    "finetune",
    "inspect",
    "list_videos",
    "load",
    "load_index",
    "prepare",
    "pretrain",
    "report",
    "search",
    "sweep",
]
_MODULES = {
    "list_videos": "data_pipelines.sources",
    **dict.fromkeys(["inspect", "prepare"], "temporal_jax.api.datasets"),
    **dict.fromkeys(["export", "report"], "temporal_jax.api.outputs"),
    **dict.fromkeys(["cluster", "explore", "load_index", "search"], "temporal_jax.api.exploration"),
    "EmbeddingIndex": "temporal_jax.exploration.index",
    **dict.fromkeys(["Model", "load"], "temporal_jax.model"),
}


def __getattr__(name: str) -> Any:
    # On first use, so that `--help` and the losses do not import the data stack, and inference does
    # not import the training code.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES.get(name, "temporal_jax.api.training")), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
