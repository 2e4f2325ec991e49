import threading
from pathlib import Path

import pytest
from huggingface_hub import constants

import temporal_jax
from data_pipelines.errors import UserError
from temporal_jax.pretrained import is_pretrained, read_pretrained
from tests.helpers.pretrained import write_miniature_model
from tests.helpers.small_configs import assert_trees_equal
from tests.pretrained.mock_hub import REPOSITORY, MockHub

REFERENCE = f"hf://{REPOSITORY}"


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    server = MockHub()
    server.add_commit(write_miniature_model(tmp_path / "first", "dinov2"))
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    stop_server(server)


def stop_server(server):
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("path_type", [str, Path])
def test_download_equals_the_directory(path_type, hub, tmp_path):
    assert is_pretrained(path_type(REFERENCE))
    model, expected = map(read_pretrained, [path_type(REFERENCE), tmp_path / "first"])
    assert model[:3] == (f"{REFERENCE}@{hub.branches['main']}", *expected[1:3])
    assert_trees_equal(model.variables, expected.variables)


def test_recorded_reference_ignores_later_commits(hub, tmp_path):
    first = read_pretrained(REFERENCE)
    commit = hub.add_commit(write_miniature_model(tmp_path / "second", "dinov2", seed=1))
    assert read_pretrained(REFERENCE).reference == f"{REFERENCE}@{commit}"
    assert_trees_equal(read_pretrained(first.reference).variables, first.variables)


def test_revision_selects_a_branch(hub, tmp_path):
    commit = hub.add_commit(write_miniature_model(tmp_path / "second", "vjepa2"), "video")
    model = read_pretrained(f"{REFERENCE}@video")
    assert (model.reference, model.encoder["name"]) == (f"{REFERENCE}@{commit}", "vjepa2")


def test_only_json_and_safetensors_are_downloaded(hub, tmp_path):
    for name in ("pytorch_model.bin", "modeling.py"):
        (tmp_path / "first" / name).write_text("content")
    read_pretrained(REFERENCE)
    assert hub.downloads == ["config.json", "preprocessor_config.json", "model.safetensors"]


def test_download_accepts_a_huge_timeout(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    read_pretrained(REFERENCE)
    assert "model.safetensors" in hub.downloads


def test_unsupported_model_downloads_no_weights(hub, tmp_path):
    (tmp_path / "first" / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(UserError, match="unsupported architecture 'bert'"):
        read_pretrained(REFERENCE)
    assert hub.downloads == ["config.json"]


def test_model_without_safetensors_raises(tmp_path):
    (tmp_path / "first" / "model.safetensors").rename(tmp_path / "first" / "pytorch_model.bin")
    with pytest.raises(UserError, match=r"has no model\.safetensors"):
        read_pretrained(REFERENCE)


def test_cached_model_needs_no_network(hub):
    expected = read_pretrained(REFERENCE)
    stop_server(hub)
    for reference in (REFERENCE, expected.reference):
        assert read_pretrained(reference).reference == expected.reference


def test_embeddings_file_does_not_cause_a_download(hub, tmp_path, monkeypatch, videos):
    indexed, query = sorted(videos.glob("test/*/*.mp4"))[:2]
    file = tmp_path / "embeddings.npz"
    temporal_jax.load(REFERENCE).write_embeddings(indexed, out=file)
    expected = temporal_jax.search(file, query=query)
    assert len(expected) == 1

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "other_cache"))
    hub.downloads.clear()
    with pytest.raises(UserError, match="downloaded only if an argument names it"):
        temporal_jax.search(file, query=query)
    assert hub.downloads == []
    assert temporal_jax.search(file, query=query, model=REFERENCE) == expected


@pytest.mark.slow
def test_finetuning_resumes_at_the_recorded_commit(hub, tmp_path, videos):
    options = {"data": videos, "workdir": tmp_path / "run", "frozen": True}
    expected = f"{REFERENCE}@{hub.branches['main']}"
    assert temporal_jax.finetune(REFERENCE, **options).config.encoder.initial_weights == expected
    hub.add_commit(write_miniature_model(tmp_path / "second", "dinov2", seed=1))
    assert temporal_jax.finetune(REFERENCE, **options).config.encoder.initial_weights == expected


def test_uncached_model_without_network_raises(hub):
    stop_server(hub)
    with pytest.raises(UserError, match=r"not in the cache: the network connection to .* failed"):
        read_pretrained(REFERENCE)


@pytest.mark.parametrize("suffix", ["", f"@{40 * 'a'}"])
def test_uncached_model_in_offline_mode_raises(suffix, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="not in the cache: HF_HUB_OFFLINE is set"):
        read_pretrained(REFERENCE + suffix)


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("hf://owner/other", "model 'hf://owner/other' was not found"),
        (f"hf://owner/other@{40 * 'a'}", "model .* was not found"),
        (f"{REFERENCE}@other", "revision of .*@other' was not found"),
        (f"{REFERENCE}@{40 * 'a'}", "revision of .* was not found"),
    ],
)
def test_missing_model_or_revision_raises(reference, message):
    with pytest.raises(UserError, match=message):
        read_pretrained(reference)


@pytest.mark.parametrize(
    ("status", "error_code", "message"),
    [(401, "GatedRepo", "is gated"), (403, "", "HTTP status 403"), (503, "", "HTTP status 503")],
)
def test_server_error_raises(status, error_code, message, hub):
    hub.failure = status, error_code
    with pytest.raises(UserError, match=message):
        read_pretrained(REFERENCE)


@pytest.mark.parametrize("suffix", ["", "model", "a/b/c", "a/b@", "a/b@../c", "a b/c", "a/b?"])
def test_malformed_reference_raises(suffix):
    with pytest.raises(UserError, match="not a valid model reference"):
        read_pretrained(f"hf://{suffix}")
