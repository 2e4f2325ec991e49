"""Opens the other models that an evaluation scores on the same videos."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from data_pipelines.errors import ArgumentError, UserError
from data_pipelines.sources import PathLike, is_path
from temporal_jax.config.parsing import Overrides
from temporal_jax.config.schema import Config
from temporal_jax.storage.model_overrides import get_inference_values, override_model
from temporal_jax.storage.model_state import ModelState

BaselineSource = PathLike | ModelState | tuple[PathLike | ModelState, Overrides]
_POOLING_KEY = "encoder.pooling"


class Baseline(NamedTuple):
    """A model with the evaluated model's pooling and `clip.region`, and its name in results."""

    name: str
    model: ModelState


def open_baselines(
    sources: Sequence[BaselineSource], config: Config, load: Callable[[Any], ModelState]
) -> list[Baseline]:
    """Returns the baselines for the model that has `config`. Their names are distinct.

    Args:
        sources: Each is an argument of `load`, or a pair of that and overrides.
        config: It supplies the pooling, the region and the frame rate of image sequences.
        load: `temporal_jax.load`.
    """
    if is_path(sources) or not isinstance(sources, Sequence):
        raise ArgumentError(
            "baselines", f"baselines has type {type(sources).__name__}. Expected a list of models."
        )
    baselines: list[Baseline] = []
    for number, source in enumerate(sources, 1):
        run, overrides = _split_source(source)
        name = (run.path or f"baseline {number}") if isinstance(run, ModelState) else str(run)
        if name in (baseline.name for baseline in baselines):
            name = f"{name} ({number})"
        with name_errors(name):
            baselines.append(Baseline(name, _match_config(load(run), overrides, config)))
    return baselines


def get_pooling(config: Config) -> str:
    """An autoencoder has no `encoder.pooling`, and averages its codes."""
    return get_inference_values(config).get(_POOLING_KEY, "mean")


@contextlib.contextmanager
def name_errors(baseline_name: str) -> Iterator[None]:
    """Prefixes the message of a `UserError` with the baseline, and keeps the error's type."""
    try:
        yield
    except UserError as error:
        message = f"Baseline {baseline_name!r}: {error}"
        if isinstance(error, ArgumentError):
            error.message = message
        else:
            error.args = (message,)
        raise


def _split_source(source: Any) -> tuple[PathLike | ModelState, Overrides]:
    is_pair = isinstance(source, tuple) and len(source) == 2 and isinstance(source[1], Mapping)
    run, overrides = source if is_pair else (source, {})
    if not (is_path(run) or isinstance(run, ModelState)):
        raise ArgumentError(
            "baselines",
            f"baselines has a value of type {type(run).__name__}. Expected paths, models, or pairs"
            " of one of those and a dict of overrides.",
        )
    return run, overrides


def _match_config(model: ModelState, overrides: Overrides, config: Config) -> ModelState:
    shared = {"clip.region": config.clip.region, _POOLING_KEY: get_pooling(config)}
    if conflicts := sorted(shared.keys() & overrides.keys()):
        raise UserError(
            f"{conflicts[0]} is always that of the evaluated model. Override it there instead."
        )
    if get_pooling(model.config) == get_pooling(config):
        del shared[_POOLING_KEY]
    elif _POOLING_KEY not in get_inference_values(model.config):
        raise UserError(
            f"An autoencoder cannot have {_POOLING_KEY}={get_pooling(config)!r}. Set the evaluated"
            f" model's {_POOLING_KEY} to 'mean'."
        )
    model = override_model(model, {**overrides, **shared})
    data = dataclasses.replace(model.config.data, frame_rate=config.data.frame_rate)
    return dataclasses.replace(model, config=dataclasses.replace(model.config, data=data))
