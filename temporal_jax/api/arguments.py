"""Converts the arguments that the API's functions share into a `Config`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from data_pipelines.errors import ArgumentError
from data_pipelines.sources import PathLike, VideoInput
from temporal_jax.config import parsing
from temporal_jax.config.derivation import derive_values
from temporal_jax.config.migration import inherit_earlier_values
from temporal_jax.config.parsing import Overrides
from temporal_jax.config.presets import ConfigSource, load_config
from temporal_jax.config.schema import Config
from temporal_jax.storage.model_state import ModelState
from temporal_jax.training import initial_weights


class ConfigArguments(NamedTuple):
    """The arguments that override a config's values."""

    data: VideoInput | None = None
    splits: PathLike | None = None
    split: int | None = None
    overrides: Overrides | None = None

    def get_overrides(self) -> dict[str, Any]:
        if not isinstance(overrides := self.overrides or {}, Mapping):
            raise ArgumentError(
                "overrides", f"overrides has type {type(overrides).__name__}. Expected a dict."
            )
        return {**overrides, **parsing.get_data_overrides(self.data, self.splits, self.split)}

    def add_finetuning(self, frozen: bool, background: str | None) -> "ConfigArguments":
        """Returns these arguments with the overrides for those of `finetune` that are set."""
        values = {"finetune.frozen": frozen, "finetune.background": background}
        overrides = {key: value for key, value in values.items() if value}
        return self._replace(overrides=self.get_overrides() | overrides)

    def parse_values(
        self,
        values: Mapping[str, Any],
        resumed: Config | None = None,
        defaults: Overrides | None = None,
    ) -> Config:
        """Applies `defaults`, then these arguments. `resumed` is the config in the workdir."""
        parsing.check_has_method(values)
        values = inherit_earlier_values(values, resumed)
        overrides = {**(defaults or {}), **self.get_overrides()}

        def parse_config(derived: Overrides) -> Config:
            config = parsing.parse_config(values, {**derived, **overrides})
            return parsing.attach_data_objects(config, self.data)

        return derive_values(values, overrides, resumed, parse_config)

    def resolve_values(
        self, values: Mapping[str, Any], resumed: Config | None = None
    ) -> tuple[Config, ModelState | None]:
        """`parse_values` with `encoder.initial_weights`. Also returns that model, for a new run."""
        overrides = self.get_overrides()
        inherited, model = initial_weights.inherit_values(values, overrides, resumed)
        if inherited is not values:  # It has the absolute path or the exact revision.
            overrides.pop(initial_weights.KEY, None)
        config = self._replace(overrides=overrides).parse_values(inherited, resumed)
        return config, model and initial_weights.fit_initial_model(model, config)

    def load_config(self, source: ConfigSource) -> Config:
        return self.resolve_values(load_config(source).values)[0]
