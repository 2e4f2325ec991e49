"""The files of a sweep."""

import dataclasses
import functools
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from data_pipelines import file_io, metadata
from data_pipelines.errors import ArgumentError
from temporal_jax import tasks
from temporal_jax.config.migration import read_stored_config, write_stored_config
from temporal_jax.config.parsing import override_config
from temporal_jax.config.schema import Config
from temporal_jax.config.serialization import list_differences, to_canonical_json
from temporal_jax.config.user_code import digest_user_code
from temporal_jax.evaluation.results import SceneMeasurement
from temporal_jax.storage.csv_writer import format_csv
from temporal_jax.storage.run_directory import RunDirectory
from temporal_jax.sweeps.grid import SweepPlan, Trial
from temporal_jax.sweeps.rows import FORMAT_VERSION, SweepRow, TrialResult
from temporal_jax.tasks.base import DataFingerprint
from temporal_jax.training import restore


class SweepDirectory:
    """Reads and writes one sweep's files. It caches the results that it has read."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self.path = file_io.resolve_path(file_io.get_absolute_path(path))
        self.results_file = self.path / "results.csv"
        self.metadata_file = self.path / "sweep.json"
        self._results: dict[str, TrialResult] = {}
        self._baselines: dict[str, Sequence[SceneMeasurement]] = {}

    def get_run(self, trial_name: str) -> RunDirectory:
        return RunDirectory(self.path / "runs" / trial_name)

    def find_base_config(self) -> Config | None:
        """Returns None if no sweep has started here."""
        has_started = self.path.is_dir() and self.metadata_file.exists()
        return read_stored_config(self._stored["config"]) if has_started else None

    def read_plan(self) -> SweepPlan:
        """Returns the plan of the latest launch."""
        base, points = read_stored_config(self._stored["config"]), self._stored["runs"].items()
        trials = [Trial(name, override_config(base, point)) for name, point in points]
        return SweepPlan(base, self._stored["keys"], trials)

    def start_plan(self, plan: SweepPlan, fingerprints: Mapping[str, DataFingerprint]) -> SweepPlan:
        """Stores and returns `plan`, extended by the trials that have results already."""
        if (self.path / "run.json").exists():
            raise ArgumentError(
                "workdir", f"{self.name!r} is a run. Set workdir to a new directory."
            )
        metadata.check_output_directory(self.metadata_file, "sweep", [self.results_file], "workdir")
        user_code, earlier = digest_user_code(plan.base), {}
        if earlier_base := self.find_base_config():
            self._check_same_sweep(earlier_base, plan.base, fingerprints, user_code)
            plan, earlier = self._merge_plans(plan), self._stored
        self._stored = {
            "format_version": FORMAT_VERSION,
            "config": write_stored_config(plan.base),
            "data": earlier.get("data", {}) | {n: f.digest for n, f in fingerprints.items()},
            "user_code": user_code,
            "keys": plan.keys,
            "runs": {
                t.name: {"seed": t.config.seed, **plan.get_parameters(t)} for t in plan.trials
            },
            "digests": earlier.get("digests", {}) | {n: f.digests for n, f in fingerprints.items()},
        }
        _write_json(self.metadata_file, self._stored, indent=1)
        return plan

    def read_result(self, trial_name: str) -> TrialResult:
        if trial_name not in self._results:
            stored = _read_json(self._get_result_file(trial_name))
            self._results[trial_name] = TrialResult.from_dict(stored) if stored else TrialResult()
        return self._results[trial_name]

    def write_result(self, trial_name: str, result: TrialResult) -> None:
        _write_json(self._get_result_file(trial_name), result.to_dict())
        self._results[trial_name] = result

    def read_baseline(self, name: str) -> Sequence[SceneMeasurement]:
        if name not in self._baselines:
            rows = _read_json(self._get_baseline_file(name)) or []
            self._baselines[name] = list(map(SceneMeasurement.from_dict, rows))
        return self._baselines[name]

    def write_baseline(self, name: str, rows: Sequence[SceneMeasurement]) -> None:
        _write_json(self._get_baseline_file(name), [row.to_dict() for row in rows])
        self._baselines[name] = rows

    def list_rows(self, plan: SweepPlan, include_shorter: bool = False) -> list[SweepRow]:
        """Returns all results so far.

        With `include_shorter`, trials that were scored before `train.steps` was raised count too.
        """
        rows: list[SweepRow] = []
        for trial in plan.trials:
            result = self.read_result(trial.name)
            if result.target_steps < (1 if include_shorter else trial.config.train.steps):
                continue
            task = tasks.create_task(trial.config)
            prefix = (
                trial.name,
                trial.config.seed,
                plan.get_parameters(trial),
                task.get_result_columns(),
            )
            if result.error:
                rows.append(SweepRow(*prefix, None, error=result.error))
            baseline_name = task.get_baseline_name()
            baseline = self.read_baseline(baseline_name) if baseline_name else ()
            raw = {row.protocol: row.accuracy for row in baseline}
            for row in result.measurements:
                if isinstance(row, SceneMeasurement):
                    row = dataclasses.replace(row, raw_accuracy=raw.get(row.protocol))
                rows.append(SweepRow(*prefix, row, result.step))
        return rows

    def write_results_table(self, plan: SweepPlan) -> None:
        rows = [row.to_dict() for row in self.list_rows(plan, include_shorter=True)]
        columns = list(dict.fromkeys(key for row in rows for key in row))
        table = format_csv([columns, *(map(row.get, columns) for row in rows)])
        file_io.write_text_atomically(self.results_file, table)

    @functools.cached_property
    def _stored(self) -> dict[str, Any]:
        return metadata.read_metadata(self.metadata_file, "sweep", FORMAT_VERSION)

    def _check_same_sweep(
        self,
        earlier: Config,
        base: Config,
        fingerprints: Mapping[str, DataFingerprint],
        user_code: Mapping[str, str],
    ) -> None:
        subject, stored = f"The sweep {self.name!r}", self._stored
        data_changes = [
            fingerprint.describe_change(
                stored["data"][name], stored.get("digests", {}).get(name, ())
            )
            for name, fingerprint in fingerprints.items()
            if name in stored["data"]
        ]
        differences = list_differences(earlier, base, restore.SWEEP_MUTABLE_KEYS)
        restore.check_no_differences(subject, [*differences, *data_changes])
        if not base.train.allow_code_change:
            restore.check_same_code(subject, stored.get("user_code", {}), user_code)

    def _merge_plans(self, plan: SweepPlan) -> SweepPlan:
        """Adds the scored trials. One with the config of a planned trial replaces that trial."""
        scored = [
            Trial(name, override_config(plan.base, point))
            for name, point in self._stored["runs"].items()
            if self.read_result(name).target_steps
        ]
        scored_configs = {to_canonical_json(trial.config) for trial in scored}
        trials = scored + [
            t for t in plan.trials if to_canonical_json(t.config) not in scored_configs
        ]
        keys = list(dict.fromkeys([*plan.keys, *(self._stored["keys"] if scored else ())]))
        return SweepPlan(plan.base, keys, sorted(trials, key=lambda trial: trial.config.seed))

    def _get_result_file(self, trial_name: str) -> epath.Path:
        return self.path / "runs" / trial_name / "scores.json"

    def _get_baseline_file(self, name: str) -> epath.Path:
        return self.path / "baselines" / f"{name}.json"


def _read_json(file: epath.Path) -> Any:
    with file_io.translate_os_errors("read", file):
        return json.loads(file.read_text()) if file.exists() else None


def _write_json(file: epath.Path, value: Any, indent: int | None = None) -> None:
    with file_io.translate_os_errors("write", file):
        file.parent.mkdir(parents=True, exist_ok=True)
    file_io.write_text_atomically(file, json.dumps(value, indent=indent) + "\n")
