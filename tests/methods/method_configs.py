"""Train steps for any set of built-in video methods."""

from temporal_jax import tasks
from temporal_jax.config.migration import TaskMetadata
from temporal_jax.config.parsing import parse_config
from temporal_jax.config.presets import load_config
from temporal_jax.training.trainer import create_task_step
from tests.helpers import small_configs

METHOD_NAMES = ("finetune", "byol", "cep_authors", "cvrl", "dpc", "prp", "rspnet", "cep")


def create_methods_config(*names, **overrides):
    """Returns a reduced `cep_small` with the method sections `names`, of their small presets."""
    values = load_config("cep_small").values
    del values["cep"]
    values |= {name: load_config(f"{name}_small").values[name] for name in names}
    sizes = small_configs.OVERRIDES | small_configs.METHOD_OVERRIDES
    sizes |= {"encoder.name": "one_layer", "encoder.width": 1.0}
    sizes = {key: value for key, value in sizes.items() if key.partition(".")[0] in values}
    return parse_config(values, sizes | small_configs.to_dotted_keys(overrides))


def create_methods_step(*names, **overrides):
    config = create_methods_config(*names, **overrides)
    return create_task_step(tasks.create_task(config, TaskMetadata(tuple("abcd"))))
