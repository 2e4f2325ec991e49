"""Checks the generated pages, the links and the documented names, without running any example."""

import pkgutil
import re
import runpy

import pytest

from tests.docs.examples import CODE_BLOCK, PAGES, ROOT

# Those that the documentation of release 0.4.0 showed.
EARLIER_NAMES = {
    "temporal_jax": "dry_run export finetune inspect list_videos load prepare pretrain report"
    " sweep",
    "temporal_jax:Model": "classes codes embed embed_windows evaluate predict test",
    "temporal_jax.losses": "cycle_closure info_nce kl_sparsity reconstruction temporal_coherence",
    "temporal_jax.methods": "Adjacent Bank Outcome Scattered Teacher VideoMethod register",
    "temporal_jax.methods:VideoMethod": "augmented blank_features features memory rates teachers",
    "temporal_jax.methods:Context": "fork gather keys",
    "temporal_jax.encoders:VideoEncoder": "norm_layer",
    "data_pipelines": "read_video",
    "data_pipelines.errors": "UserError",
    "data_pipelines.scenes": "generate",
    "data_pipelines.views": "Views",
}


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "docs" / "generate_reference.py"))


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_relative_links(page):
    """Returns the file and the anchor of each link."""
    targets = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", read_prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


def test_generated_pages_are_current(generator):
    for path, expected in generator["render_pages"]().items():
        assert path.read_text(encoding="utf-8") == expected, f"Run `make docs` to update {path}."


def test_every_config_key_has_description(generator):
    keys = [key for section in generator["list_config_keys"]().values() for key in section]
    assert "train.steps" in [key.name for key in keys]
    assert [key.name for key in keys if not key.description] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_relative_links_resolve(page):
    broken_links = [
        f"{path}#{anchor}"
        for path, anchor in list_relative_links(page)
        if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]
    assert broken_links == []


def test_readme_links_every_page():
    readme, *manual = PAGES
    assert {page.resolve() for page in manual} <= {path for path, _ in list_relative_links(readme)}


def test_every_code_block_has_known_language():
    """An example with another tag, such as `bash`, would not run."""
    blocks = [block for page in PAGES for block in CODE_BLOCK.findall(page.read_text("utf-8"))]
    assert {language for language, _, _ in blocks} == {"python", "sh", "text", "toml", "pycon"}


@pytest.mark.parametrize("owner", EARLIER_NAMES)
def test_names_of_release_0_4_exist(owner):
    namespace = pkgutil.resolve_name(owner)
    assert [name for name in EARLIER_NAMES[owner].split() if not hasattr(namespace, name)] == []
