"""CEP learns its pretext task, and features that transfer to classification."""

import contextlib
import itertools
import json
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from data_pipelines import loader, sources, synthetic
from data_pipelines.clip_reader import ClipReader
from temporal_jax.methods import Batch
from temporal_jax.runtime.compilation import run_unoptimized
from temporal_jax.tasks import create_task
from temporal_jax.training.train_step import TrainStep
from temporal_jax.training.trainer import create_task_step
from tests.helpers import small_configs
from tests.helpers.commands import start_process, wait_for_exit

COMMAND = Path(sys.executable).with_name("temporal-jax")


@pytest.mark.slow
def test_paper_losses_learn_pretext_task(videos):
    config = small_configs.create_config(
        encoder__name="one_layer",
        encoder__motion=0,
        cep__embedding_size=16,
        cep__hidden_size=64,
        cep__instance_weight=0,
        cep__obfuscate=False,
        optimizer__learning_rate=0.01,
        optimizer__weight_decay=0,
        train__steps=300,
    )
    step, history = create_task_step(create_task(config)), []
    state = run_unoptimized(TrainStep.init_state, step)
    reader = ClipReader(config.clip, step.method.views, 10**8)
    batches = loader.stream_batches(sources.open_dataset(videos).train, reader, 8, seed=0)
    with contextlib.closing(batches):
        for examples in itertools.islice(batches, 100):
            state, metrics = jax.jit(TrainStep.apply_update)(step, state, Batch(*examples[:3]))
            scalars = metrics.scalars
            history.append([scalars["pretext_accuracy_easy"], scalars["loss_cycle"]])
    (first_accuracy, first_cycle), (accuracy, cycle) = history[0], np.mean(history[-20:], 0)
    assert first_accuracy < 20 and accuracy > 50
    assert cycle < first_cycle / 3


@pytest.mark.slow
def test_cep_beats_untrained_encoder(tmp_path):
    def run_command(*arguments):
        process = start_process([COMMAND, *arguments], JAX_DISABLE_MOST_OPTIMIZATIONS="false")
        return wait_for_exit(process)[0]

    synthetic.write_dataset(tmp_path / "videos")
    options = f"--data={tmp_path / 'videos'}", "--config.train.validate_every=0"
    run_command("pretrain", "--config=cep_demo", f"--workdir={tmp_path / 'run'}", *options)
    scores = json.loads(run_command("evaluate", tmp_path / "run", "--json"))
    assert scores["linear_top1"] >= scores["untrained"]["linear_top1"] + 10
