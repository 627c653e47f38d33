"""Downloading, verification and loading of weights, with a mock hub on the loopback interface."""

import hashlib
import logging
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from filelock import FileLock
from huggingface_hub import constants

from pipeline import config
from pipeline.api import Study
from vigat.encoders import download, weights
from vigat.encoders.catalogue import DETR, OWLVIT, RELEASED_DIGESTS, SIGLIP2, XCLIP
from vigat.encoders.owlvit import OwlVitDetector
from vigat.encoders.pretrained import Pretrained
from vigat.encoders.runtime import Runtime
from vigat.errors import VigatError
from vigat.models.info import read_model_info

COMMIT = "c" * 40
CONTENT = b"weights" * 1000
DIGEST = hashlib.sha256(CONTENT).hexdigest()
PASSWORD = "s3cret"
DETR_SETTINGS = config.load({}).detector


class HubHandler(BaseHTTPRequestHandler):
    """Serves `server.files` by name, or CONTENT. `server.fault` is an HTTP status, "truncate" or "stall"."""

    def do_HEAD(self):
        content = self.server.files.get(self.path.rpartition("/")[2], CONTENT)
        self.send_response(self.server.fault if isinstance(self.server.fault, int) else 200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        content = self.do_HEAD()
        if self.server.fault == "stall":
            self.connection.settimeout(None)
            self.rfile.read(1)  # until the client disconnects
        else:
            self.wfile.write(content[:100] if self.server.fault == "truncate" else content)

    def do_CONNECT(self):
        self.send_error(407)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    server.fault = None
    server.files = {}
    server.address = f"127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 60)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    set_endpoint(monkeypatch, f"http://{server.address}")
    monkeypatch.setattr("time.sleep", lambda _: None)  # between retries
    huggingface_hub.close_session()
    yield server
    huggingface_hub.close_session()
    server.shutdown()
    server.server_close()


def set_endpoint(monkeypatch, url):
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")


def list_partial_files(directory):
    return [*directory.rglob("*.incomplete"), *directory.rglob("*.partial")]


@pytest.mark.parametrize(
    ("fault", "cause"), [("truncate", "peer closed"), ("stall", "Timeout"), (503, "HTTP 503"), (407, "HTTP 407")]
)
@pytest.mark.slow
def test_failed_hub_download_gives_cause_and_remedy(hub, monkeypatch, tmp_path, caplog, fault, cause):
    hub.fault = fault
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.05 if fault == "stall" else 60)
    with pytest.raises(VigatError, match=f"{DETR_SETTINGS.name}.*cannot be downloaded.*{cause}.*Check the network"):
        weights.locate_weights(DETR_SETTINGS)
    assert not list_partial_files(tmp_path)
    assert not [
        record
        for record in caplog.records
        if record.levelno >= logging.WARNING and record.name.startswith(("vigat", "huggingface_hub"))
    ]


@pytest.mark.parametrize(("scheme", "cause"), [("http", "407"), ("unknown", "ValueError")])
def test_proxy_failure_hides_credentials(hub, monkeypatch, scheme, cause):
    set_endpoint(monkeypatch, f"https://{hub.address}")
    monkeypatch.setenv("https_proxy", f"{scheme}://{PASSWORD}:{PASSWORD}@{hub.address}")
    with pytest.raises(VigatError, match=f"{cause}.*HTTPS_PROXY") as raised:
        weights.locate_weights(DETR_SETTINGS)
    assert PASSWORD not in str(raised.value)


def test_very_large_timeout_is_accepted(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 10**9)
    assert weights.locate_weights(DETR_SETTINGS)[0].read_bytes() == CONTENT


@pytest.mark.slow
def test_failed_owlvit_download_warns_and_detects_nothing(hub, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("vigat"), "propagate", True)
    hub.fault = "truncate"
    assert OwlVitDetector(Runtime.choose("cpu")).detect_by_name(np.zeros((8, 8, 3), np.uint8), ["ball"]) == []
    assert "OWL-ViT cannot be downloaded" in caplog.text


@pytest.mark.parametrize(("fault", "cause"), [("truncate", "invalid hash"), ("stall", "timed out"), (503, "HTTP 503")])
def test_failed_torch_hub_download_gives_cause(hub, monkeypatch, tmp_path, fault, cause):
    hub.fault = fault
    monkeypatch.setattr(download, "TORCH_HUB_TIMEOUT", 0.2 if fault == "stall" else 60)
    with pytest.raises(VigatError, match=cause):
        download.download_from_torch_hub(f"http://{hub.address}/model-{DIGEST[:8]}.pth")
    assert not list_partial_files(tmp_path)
    assert not list(tmp_path.rglob("*.pth"))


def create_file(path, content=b"partial"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def test_partial_hub_file_is_removed_unless_locked(hub, tmp_path):
    directory = f"models--{OWLVIT.replace('/', '--')}"
    create_file(tmp_path / "hub" / directory / "blobs/aaaa.12345678.incomplete")
    live_path = create_file(tmp_path / "hub" / directory / "blobs/bbbb.12345678.incomplete")
    with FileLock(tmp_path / "hub/.locks" / directory / "bbbb.lock"):
        assert weights.locate_weights(DETR_SETTINGS)[1] == COMMIT
        assert list_partial_files(tmp_path) == [live_path]
    weights.locate_weights(DETR_SETTINGS)
    assert not list_partial_files(tmp_path)


def test_partial_torch_hub_file_is_removed_unless_foreign(hub, tmp_path):
    path = tmp_path / f"torch/hub/checkpoints/model-{DIGEST[:8]}.pth"
    create_file(Path(f"{path}.gated-vigat.0123.partial"))
    foreign_path = create_file(Path(f"{path}.0123.partial"))
    assert download.download_from_torch_hub(f"http://{hub.address}/{path.name}").read_bytes() == CONTENT
    assert list_partial_files(tmp_path) == [foreign_path]


def write_local_weights(directory, content=CONTENT, **overrides):
    create_file(directory / "model.safetensors", content)
    return DETR_SETTINGS.model_copy(update={"weights": str(directory), "revision": COMMIT, **overrides})


@pytest.mark.parametrize("source", ["model file", "release table", "download cache", "hub metadata"])
def test_local_weights_are_verified_against_hub_revision(hub, monkeypatch, tmp_path, source):
    overrides = {"sha256": DIGEST} if source == "model file" else {}
    if source == "release table":
        monkeypatch.setitem(RELEASED_DIGESTS, COMMIT, DIGEST)
    if source == "download cache":
        weights.locate_weights(DETR_SETTINGS)
    hub.fault = None if source == "hub metadata" else 503
    copy = write_local_weights(tmp_path / "copy", **overrides)
    assert weights.locate_weights(copy) == (tmp_path / "copy/model.safetensors", COMMIT)
    with pytest.raises(VigatError, match="not the weights that the model was made with"):
        weights.locate_weights(write_local_weights(tmp_path / "copy", b"other", **overrides))


def test_unverifiable_copy_reports_unreachable_hub(hub, tmp_path):
    hub.fault = 503
    with pytest.raises(VigatError, match=f"cannot be compared with revision {COMMIT}"):
        weights.locate_weights(write_local_weights(tmp_path / "copy"))


def test_model_made_with_local_copy_accepts_hub_weights(hub):
    path, revision = weights.locate_weights(DETR_SETTINGS.model_copy(update={"revision": DIGEST}))
    assert (path.read_bytes(), revision) == (CONTENT, DIGEST)
    with pytest.raises(VigatError, match="differ from the published"):
        weights.locate_weights(DETR_SETTINGS.model_copy(update={"revision": "0" * 64}))


@pytest.mark.slow
def test_trained_model_accepts_local_copy_offline(hub, tiny_settings, colour_dataset, tmp_path):
    directory = Path(tiny_settings["detector"]["weights"])
    hub.files = {path.name: path.read_bytes() for path in directory.iterdir()}
    study = Study(tmp_path / "work", config.merge_settings(tiny_settings, {"detector": {"weights": None}}))
    recipe = read_model_info(study.run(dataset=colour_dataset)["model"]).recipe
    hub.fault = 503
    shutil.rmtree(tmp_path / "hub" / f"models--{DETR.replace('/', '--')}")
    relocated = config.override_weights_paths(recipe, {"detector": {"weights": str(directory)}})
    assert weights.locate_weights(relocated.detector) == (directory / "model.safetensors", COMMIT)
    for seed in (1, 2):  # the second model is trained after one that names the local copy
        result = Study(tmp_path / "work", tiny_settings | {"seed": seed}).run()
        assert not any(result["computed"].values())
        assert read_model_info(result["model"]).recipe.detector.revision == COMMIT


@pytest.mark.slow
@pytest.mark.parametrize("content", [b"", b"key: value", bytes(range(256))], ids=["empty", "text", "binary"])
@pytest.mark.parametrize(
    ("section", "name"),
    [
        ("backbone", "test_vit"),
        ("backbone", XCLIP),
        ("backbone", SIGLIP2),
        ("detector", "detr"),
        ("detector", "fasterrcnn"),
    ],
)
def test_invalid_weights_file_is_named_in_error(section, name, content, tmp_path):
    recipe = config.load({section: {"name": name, "weights": str(tmp_path / "corrupt")}}).method
    create_file(weights.get_local_file(getattr(recipe, section)), content)
    pretrained = Pretrained(recipe, Runtime.choose("cpu", "float32"))
    message = f"corrupt.* does not load as {name}"
    with pytest.raises(VigatError, match=message):
        _ = pretrained.backbone.tower if section == "backbone" else pretrained.detector
    if name in (XCLIP, SIGLIP2):
        with pytest.raises(VigatError, match=message):
            pretrained.backbone.embed_names(["a"])
