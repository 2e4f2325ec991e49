"""Kills a run at random times, and checks that it ends bit-identical to an uninterrupted one.

python -m tests.distributed.soak [--kills=30] [--seed=0]
"""

import argparse
import functools
import random
import signal
import tempfile
import time
from pathlib import Path

from data_pipelines import synthetic
from tests.helpers import commands
from tests.helpers.commands import read_metrics, wait_for_exit, wait_until
from tests.training.runs import assert_runs_equal

_STEPS_PER_KILL = 30


def run_soak_test(data, directory, kill_count, seed):
    """Returns the number of kills that left a partial checkpoint."""
    rng, reference, run = random.Random(seed), directory / "reference", directory / "killed"
    overrides = {
        "train__steps": _STEPS_PER_KILL * kill_count,
        "train__checkpoint_every": 5,
        "train__collapse_ratio": 0,
    }

    def start_training(workdir):
        arguments = commands.create_pretrain_arguments(data, workdir, **overrides)
        return commands.start_process([*commands.COMMAND, *arguments])

    def is_saving():
        return any(run.glob("checkpoints/*.orbax*"))

    def has_logged(step, start_time):
        rows = read_metrics(run)[-1:]
        return any(row["step"] >= step and row["time"] > start_time for row in rows)

    wait_for_exit(start_training(reference))
    partial_count = 0
    for index in range(kill_count):
        process, start_time = start_training(run), time.time()
        target_step = len(read_metrics(run)) + rng.randrange(1, 12)
        kills_at_startup, kills_in_save = index % 5 == 4, index % 2 == 0
        if kills_at_startup:
            time.sleep(rng.uniform(0, 3))
        else:
            wait_until(functools.partial(has_logged, target_step, start_time), process)
            if kills_in_save:
                wait_until(is_saving, process)
            time.sleep(rng.uniform(0, 0.01 if kills_in_save else 0.1))
        process.kill()
        wait_for_exit(process, -signal.SIGKILL)
        partial_count += not kills_at_startup and is_saving()

    wait_for_exit(start_training(run))
    assert_runs_equal(run, reference)
    return partial_count


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        synthetic.write_dataset(videos := Path(directory, "videos"), train=3, test=1)
        count = run_soak_test(videos, Path(directory), arguments.kills, arguments.seed)
    print(f"Identical after {arguments.kills} kills, {count} of them during a save.")
