"""Pretrains and scores configs over seeds, and prints means and standard deviations.

    python -m benchmarks.learning leaderboard --data=VIDEOS --workdir=DIR [--seeds 0 1 2]

Each config is a sweep in DIR, so finished runs are reused and an interrupted call resumes.
"""

import argparse
from pathlib import Path
from typing import Any

import temporal_jax
from temporal_jax.config.presets import load_config
from temporal_jax.reports.render.tables import Table
from temporal_jax.sweeps.results import format_mean

# The paper's config, with the encoder, clip size, widths and compute of `cep_small`.
_SMALL_OVERRIDES = {
    "encoder.name": "resnet_narrow",
    "clip.frames": 8,
    "clip.size": 48,
    "cep.embedding_size": 128,
    "cep.hidden_size": 256,
    "train.batch_size": 16,
    "train.steps": 2500,
    "train.log_every": 20,
    "train.collapse_ratio": 0,
}
_METHODS = ["cep", "mixed_cep", "dpc", "dpc_cep", "prp", "prp_cep", "rspnet", "rspnet_cep"]
_METHODS += ["byol", "cvrl", "cep_authors"]
CONFIGS: dict[str, tuple[str, dict[str, Any]]] = {
    **{name: (f"{name}_small", {}) for name in _METHODS},
    "paper": ("cep_paper", _SMALL_OVERRIDES),
    "no_cycle": ("cep_small", {"cep.cycle_weight": 0}),
    "sync_bn": ("cep_small", {"encoder.norm": "bn"}),
    "no_obfuscation": ("cep_small", {"cep.obfuscate": False}),
    "rgb": ("cep_small", {"encoder.motion": 0, "augment.fade_background": 0}),
    "mixed": ("mixed", {}),
}
TABLES = {
    "leaderboard": [*_METHODS, "paper"],
    "ablations": ["cep", "no_cycle", "sync_bn", "no_obfuscation"],
}
_METRICS = ("linear_top1", "knn_top1", "recall_at_1")


def run_sweep(config_name: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    preset, overrides = CONFIGS[config_name]
    steps = overrides.get("train.steps") or load_config(preset).values["train"]["steps"]
    steps = round(steps * options.cep_steps / load_config("cep_small").values["train"]["steps"])
    schedule = {"train.steps": steps, "train.validate_every": 0, "train.checkpoint_every": 1000}
    if options.splits:  # The official lists name more videos than a subset of the classes has.
        schedule["data.max_unreadable"] = 1
    return temporal_jax.sweep(
        preset,
        workdir=options.workdir / config_name,
        data=options.data,
        splits=options.splits,
        split=options.split,
        overrides=overrides | schedule,
        grid={"seed": options.seeds},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", choices=[*TABLES, *CONFIGS])
    parser.add_argument("--data", required=True)
    parser.add_argument("--splits")
    parser.add_argument("--split", type=int)
    parser.add_argument("--workdir", required=True, type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--cep-steps", type=int, default=1000, help="compute per run, in CEP steps")
    options = parser.parse_args()
    results = {r: run_sweep(r, options) for name in options.rows for r in TABLES.get(name, [name])}
    for split in dict.fromkeys(
        r["split"] for rows in results.values() for r in rows if "split" in r
    ):
        cells = [["Config", "steps", *_METRICS, *(f"untrained {m}" for m in _METRICS)]]
        for config_name, rows in results.items():
            in_split = [row for row in rows if row.get("split") == split]
            scores = [
                format_mean([row[key] for row in in_split if row["measure"] == name])
                for key in ("accuracy", "untrained_accuracy")
                for name in _METRICS
            ]
            if in_split:
                cells.append([config_name, str(in_split[0]["step"]), *scores])
        print(Table(f"\nScores (%) on {split} videos.", cells))
    for config_name, rows in results.items():
        for row in rows:
            if "error" in row:
                print(f"{config_name}, seed {row['seed']}: {row['error']}")


if __name__ == "__main__":
    main()
