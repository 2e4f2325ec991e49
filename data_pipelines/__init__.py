"""From video files to batches: sources, decoding, sampling and Grain loaders."""

import importlib
from typing import Any

__all__ = ["read_video"]


def __getattr__(name: str) -> Any:
    # On demand, so that `errors` can be imported without PyAV.
    if name in __all__:
        return getattr(importlib.import_module("data_pipelines.decoding"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
