from temporal_jax.sweeps import results
from temporal_jax.sweeps.rows import SweepRow
from tests.sweeps.sample_rows import create_scene_rows


def label_configs(configs):
    return results.label_groups(results.group_seeds(SweepRow("", 0, c, {}, None) for c in configs))


def test_narrow_grid_labels_have_every_key():
    assert label_configs([{"cep.a": 1}, {"cep.a": 2}]) == ["cep.a=1", "cep.a=2"]


def test_wide_grid_labels_have_only_changes():
    base = {f"cep.{key}": 0 for key in "abcde"}
    labels = label_configs([base, base | {"cep.b": 1}, base | {"cep.e": "x"}])
    assert labels[1:] == ["cep.b=1", "cep.e=x"] and "=" not in labels[0]


def test_held_out_protocol_selects_by_validation():
    best_on_test = create_scene_rows({(1, 2): 90}, "held_out", alpha=1, validation_accuracy=40)
    best_on_val = create_scene_rows({(1, 2): 60}, "held_out", alpha=2, validation_accuracy=50)
    assert results.select_best(best_on_test + best_on_val).format_score() == "60.5 ± 0.7"


def test_config_with_all_seeds_ranks_first():
    incomplete = create_scene_rows({(1, 2): 90}, alpha=1)[:1]
    complete = create_scene_rows({(1, 2): 60}, alpha=2)
    assert results.select_best(incomplete + complete).rows == complete
