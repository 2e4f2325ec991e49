"""Digests of the source of custom methods and backbones."""

import sys
import types

import pytest

from temporal_jax.config.parsing import parse_config
from temporal_jax.config.presets import load_config
from temporal_jax.config.user_code import digest_definition, digest_user_code
from tests.helpers import small_configs
from tests.helpers.user_code import SOURCE, write_config_file


def compute_digests(file, source):
    with write_config_file(file, source):
        return set(digest_user_code(parse_config(load_config(file).values)).values())


def test_built_in_code_has_no_digests():
    assert digest_user_code(small_configs.create_config("dpc_cep")) == {}


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("import optax", "import optax  # A comment", True),
        ("steps=2", "steps=9", True),
        ("self.recipe.weight *", "2 * self.recipe.weight *", False),
        ("nn.gelu", "nn.relu", False),
    ],
)
def test_file_digest_covers_only_definitions(tmp_path, old, new, is_same):
    expected = compute_digests(tmp_path / "arrow.py", SOURCE)
    assert len(expected) == 1  # No file of Flax or of this package.
    assert (compute_digests(tmp_path / "moved.py", SOURCE.replace(old, new)) == expected) == is_same


def test_digest_covers_imported_local_module(tmp_path):
    source = SOURCE.replace("import optax", "import optax\nfrom local_losses import scale")
    digests = []
    for body in ("x", "2 * x"):
        (tmp_path / "local_losses.py").write_text(f"def scale(x):\n    return {body}\n")
        digests.append(compute_digests(tmp_path / "arrow.py", source))
        del sys.modules["local_losses"]
    assert digests[0] != digests[1]


SCRIPT = """
SCALE = 2
def transform(x):
    return SCALE * x
class Method:
    def loss(self, x):
        return [transform(value) for value in x]
def print_metrics(step):
    print(step)
step_count = 5
"""


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("print(step)", "print(step + 1)", True),
        ("step_count = 5", "step_count = 50", True),
        ("SCALE = 2", "SCALE = 3", False),
        ("SCALE * x", "SCALE + x", False),
    ],
)
def test_script_digest_covers_only_referenced_code(tmp_path, old, new, is_same):
    def digest_script(name, source):
        (tmp_path / name).write_text(source)
        module = types.ModuleType("__main__")
        exec(compile(source, tmp_path / name, "exec"), vars(module))
        return digest_definition(module.Method)

    expected = digest_script("first.py", SCRIPT)
    assert (digest_script("second.py", SCRIPT.replace(old, new)) == expected) == is_same
