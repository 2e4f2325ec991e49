"""What a config trains on and how it is scored. No other package distinguishes kinds of task."""

from temporal_jax.tasks.base import Task
from temporal_jax.tasks.factory import (
    create_classification_task,
    create_model_task,
    create_pretraining_task,
    create_task,
    get_classification_task,
    inherit_finetuning_config,
)

__all__ = [
    "Task",
    "create_classification_task",
    "create_model_task",
    "create_pretraining_task",
    "create_task",
    "get_classification_task",
    "inherit_finetuning_config",
]
