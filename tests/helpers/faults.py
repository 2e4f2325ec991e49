"""Faults to inject into a run."""

import contextlib
import resource

from temporal_jax.training.replication import ReplicatedStep


def patch_train_step(monkeypatch, step, modify_state):
    """Passes the state through `modify_state` just before update number `step`."""
    original = ReplicatedStep.run_steps

    def run_steps(self, state, *arguments):
        if self.copy_to_host(state.step) + 1 == step:
            state = self.replicate_tree(modify_state(self.copy_to_host(state)))
        return original(self, state, *arguments)

    monkeypatch.setattr(ReplicatedStep, "run_steps", run_steps)


def raise_interrupt(_):
    raise KeyboardInterrupt


@contextlib.contextmanager
def limit_file_size(max_bytes):
    """Makes the kernel fail writes, as it does on a full disk."""
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
