"""Fetching weights and their description, with the hub's own cache and a stand-in for the hub."""

import huggingface_hub
import pytest
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from multiverse_jax.errors import UserError
from multiverse_jax.inference.loading import download, read_pretrained

COMMIT = "0123456789" * 4


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """As timm leaves it: with the weights alone."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    root = tmp_path / "models--timm--net"
    for file, text in {"refs/main": COMMIT, f"snapshots/{COMMIT}/model.safetensors": ""}.items():
        (root / file).parent.mkdir(parents=True)
        (root / file).write_text(text)
    return root / "snapshots" / COMMIT


def hub_raises(monkeypatch, error):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)


def test_cached_weights_get_the_description_of_their_commit_once(snapshot, monkeypatch):
    def fetch(repository, name, revision):
        (file := snapshot.with_name(revision) / name).write_text("{}")
        return str(file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fetch)
    assert download("timm/net").with_name("config.json").exists()
    hub_raises(monkeypatch, OSError("No network"))
    assert download("timm/net") == snapshot / "model.safetensors"


def test_a_description_that_cannot_be_fetched_is_not_taken_for_absent(snapshot, monkeypatch):
    hub_raises(monkeypatch, LocalEntryNotFoundError("No network"))
    with pytest.raises(UserError, match=r"config\.json of timm/net: No network"):
        download("timm/net")


def test_a_repository_may_lack_a_description_but_not_its_weights(snapshot, monkeypatch):
    hub_raises(monkeypatch, EntryNotFoundError("404"))
    assert download("timm/net") == snapshot / "model.safetensors"
    with pytest.raises(UserError, match=r"timm/other has no model\.safetensors"):
        download("timm/other")


def test_a_description_that_is_known_to_be_absent_needs_no_network(snapshot, monkeypatch):
    (absent := snapshot.parents[1] / ".no_exist" / COMMIT).mkdir(parents=True)
    (absent / "config.json").touch()
    hub_raises(monkeypatch, OSError("No network"))
    assert download("timm/net") == snapshot / "model.safetensors"


def test_a_damaged_description_is_refused(snapshot):
    (snapshot / "config.json").write_text('{"architecture": "mobilen')
    with pytest.raises(UserError, match=r"Cannot read .*config\.json"):
        read_pretrained(snapshot / "model.safetensors")
