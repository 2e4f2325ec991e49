"""The computations that `test_equivalence` compares between one process and two."""

import pickle
import sys
from pathlib import Path

import jax

import temporal_jax
from temporal_jax.runtime import distributed
from temporal_jax.training.replication import ReplicatedStep
from tests.helpers import small_configs


def run_train_step(preset, devices):
    """Returns the state and metrics of one update. Each process takes its microbatch shards."""
    step = small_configs.create_variant_step(preset)
    replicated = ReplicatedStep(step, devices)

    def select_local_rows(x):
        shards = x.reshape(step.microbatch_count, jax.process_count(), -1, *x.shape[1:])
        return shards[:, jax.process_index()].reshape(-1, *x.shape[1:])

    state = replicated.replicate_tree(small_configs.create_random_state(step))
    batch = jax.tree.map(select_local_rows, small_configs.create_batch(step, 0))
    return replicated.copy_to_host(replicated.run_steps(state, replicated.shard_batch(batch)))


def run_workflow(data, directory):
    """Fine-tunes, evaluates, embeds and predicts. Returns the arrays and the scores."""
    variant = small_configs.SGD | small_configs.VARIANTS["finetune_small"]
    overrides = small_configs.get_size_overrides("finetune_small")
    overrides |= small_configs.to_dotted_keys(variant) | {"train.validate_every": 3}
    model = temporal_jax.finetune(data=data, workdir=directory / "run", overrides=overrides)
    scores, paths = model.evaluate(), temporal_jax.list_videos(data)[:5]
    (cached,) = model.evaluate(baselines=[model])["baselines"]
    assert cached["intervals"] == scores["intervals"]
    arrays = model.variables, model.embed(paths), model.embed(paths[:1]), model.predict(paths)
    return (*arrays, model.embed_windows(paths, 2)[1:]), (scores["classifier"], scores["knn_top1"])


if __name__ == "__main__":
    distributed.initialize_runtime()
    data, directory = map(Path, sys.argv[1:])
    results = {name: run_train_step(name, jax.local_devices()) for name in small_configs.VARIANTS}
    results["workflow"] = run_workflow(data, directory)
    (directory / f"process{jax.process_index()}").write_bytes(pickle.dumps(results))
