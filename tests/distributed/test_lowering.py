"""Full-size steps, traced and lowered for accelerators without running them."""

import functools
import inspect
from pathlib import Path

import jax
import pytest
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from temporal_jax import tasks
from temporal_jax.api.arguments import ConfigArguments
from temporal_jax.config.parsing import parse_config
from temporal_jax.config.presets import load_config
from temporal_jax.layers.convolution import cpu, gpu
from temporal_jax.training.trainer import create_task_step
from temporal_jax_configs import PRESETS
from tests.helpers import small_configs

pytestmark = pytest.mark.slow

CONVOLUTIONAL_PRESETS = [name for name in PRESETS if "auto" not in name]
FULL_SIZE_PRESETS = [n for n in CONVOLUTIONAL_PRESETS if load_config(n).values["clip"]["size"] > 64]
# A lowered module names the source file of each operation.
CPU_FILE, GPU_FILE = (Path(inspect.getfile(module)).name for module in (cpu, gpu))
FORBIDDEN_STRINGS = ("callback", "xf64>", "<f64>", CPU_FILE)


def lower_step(config, platforms):
    """Lowers for eight devices with `shard_map`, which `pmap` uses and which needs no real ones."""
    train_step = create_task_step(tasks.create_task(config))
    mesh, specs = AbstractMesh((8,), ("d",)), (PartitionSpec(), PartitionSpec("d"))
    step = functools.partial(train_step.apply_update, axis_name="d")
    step = jax.shard_map(step, mesh=mesh, in_specs=specs, out_specs=specs[0], check_vma=False)
    state = jax.eval_shape(train_step.init_state)
    batch = train_step.get_batch_shapes(config.train.batch_size)

    def apply_sharding(tree, spec):
        return jax.tree.map(lambda x: x.update(sharding=NamedSharding(mesh, spec)), tree)

    arguments, step = list(map(apply_sharding, (state, batch), specs)), jax.jit(step)
    return [jax.export.export(step, platforms=[p])(*arguments).mlir_module() for p in platforms]


@pytest.mark.parametrize("preset", FULL_SIZE_PRESETS)
def test_full_size_step_lowers_for_accelerators(preset):
    config = parse_config(load_config(preset).values, {"encoder.dtype": "bfloat16"})
    tpu_text, cuda_text = lower_step(config, ["tpu", "cuda"])
    assert "separable_max_pool" not in tpu_text and GPU_FILE not in tpu_text
    assert "select_and_scatter" not in cuda_text and GPU_FILE in cuda_text
    for text in (tpu_text, cuda_text):
        assert [string for string in FORBIDDEN_STRINGS if string in text] == []
        convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
        assert convolutions and all("bf16" in line and "xf32" not in line for line in convolutions)
        assert "all_reduce" in text


def test_auto_step_lowers_for_accelerators():
    for text in lower_step(ConfigArguments().load_config("auto"), ["tpu", "cuda"]):
        assert [string for string in FORBIDDEN_STRINGS if string in text] == []
        assert "all_gather" in text


def test_cpu_lowering_is_detectable():
    (text,) = lower_step(small_configs.create_config("finetune_small"), ["cpu"])
    assert CPU_FILE in text and "separable_max_pool" in text
