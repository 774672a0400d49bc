"""One model as a module, a checkpoint, an ONNX file, an export and a service."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from pathlib import Path

import pytest
import safetensors.torch
import timm
import tinted
import torch
from PIL import Image
from tinted import NAMES, SIDE, Tint, backbone, save_classes
from tiny_models import seeded

import apt_plugin
from apt_plugin import Classifier, load_model
from apt_plugin.data.pictures import to_batch
from apt_plugin.models import functions
from apt_plugin.models.hints import Hints
from plugin_runs.errors import InputError
from plugin_runs.images import read_image

pytestmark = pytest.mark.filterwarnings("ignore")
CPU = torch.device("cpu")
SERVICE = f"python:{Path(__file__).parents[1]}/recipes/http_classifier.py:classify"
NORMALIZATION = {"mean": [0.5], "std": [0.25]}


@pytest.fixture(autouse=True)
def pauses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_classes("photos")
    taken = []
    monkeypatch.setattr(functions, "sleep", taken.append)
    return taken


@pytest.fixture
def service(monkeypatch):
    """It answers with `service.classify`, and refuses every 23rd request."""
    requests = count(1)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            picture = Image.open(io.BytesIO(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200 if next(requests) % 23 else 429)
            self.send_header("Retry-After", "3")
            self.end_headers()
            self.wfile.write(json.dumps({"label": server.classify([picture])[0]}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("CLASSIFIER_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def audit(model, run_dir, **options):
    settings = {"eps": [5, 16], "steps": 12, "backbones": [backbone()], "attackers": ["noise", "outsider"]}
    return apt_plugin.audit(model, "photos", run_dir, **settings | options)


def fine_tuned():
    network = seeded(lambda: timm.create_model("test_resnet", num_classes=3))
    paths = sorted(Path("photos").glob("*/*.png"))
    images = (to_batch(list(map(read_image, paths)), CPU) - 0.5) / 0.25
    optimizer = torch.optim.Adam(network.train().parameters(), 0.01)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(images), torch.arange(12) // 4).backward()
        optimizer.step()
    return network.eval(), images[:2]


def test_every_form_of_a_model_gives_the_same_rates(service, pauses):
    network, sample = fine_tuned()
    module = Classifier(network, size=SIDE, **NORMALIZATION).eval()
    safetensors.torch.save_file(network.state_dict(), "model.safetensors")
    torch.save({"state_dict": {f"module.{k}": v for k, v in network.state_dict().items()}, "epoch": 3}, "model.pt")
    torch.onnx.export(network, (sample,), "model.onnx", verbose=False)
    torch.export.save(torch.export.export(network, (sample,)), "model.pt2")
    service.classify = lambda pictures: [NAMES[index] for index in module(to_batch(pictures, CPU)).argmax(1)]

    expected = audit(module, "module")
    assert 0 < sum(row["count"] for row in expected["rates"]) < 48
    files = ("timm:test_resnet:model.safetensors", "timm:test_resnet:model.pt", "onnx:model.onnx", "export:model.pt2")
    forms = [(spec, NORMALIZATION | {"size": SIDE if "timm" in spec else None}) for spec in files]
    forms += [(SERVICE, {}), (lambda pictures: module(to_batch(pictures, CPU)).softmax(1).numpy(), {})]
    for number, (model, options) in enumerate(forms):
        found = audit(model, str(number), **options)
        assert (found["rates"], found["filters"]) == (expected["rates"], expected["filters"]), model
    assert set(pauses) == {3}
    white_box = audit("export:model.pt2", "white", attackers=["white-box"], eps=[16], **NORMALIZATION)
    assert white_box["rates"][0]["count"] >= expected["rates"][-1]["count"]

    options = {"data": "photos", "surrogates": [Tint()], "steps": 12}
    apt_plugin.run("run", victims=[module, SERVICE, "onnx:model.onnx"], **options, **NORMALIZATION)
    scored = list(
        apt_plugin.evaluate("run", [files[0] + f"@size={SIDE}", files[3]], **NORMALIZATION)["models"].values()
    )
    assert scored[1:] == [scored[1]] * 5 and scored[1]["clean_accuracy"]["count"] == 12


def test_a_service_that_has_changed_is_never_shown_with_its_old_figures(service):
    service.classify = tinted.labels
    assert audit(SERVICE, "run", eps=[16])["rates"][1]["count"] == 12
    service.classify = lambda pictures: tinted.labels(
        [picture.point(lambda v: v * (100 < v < 140)) for picture in pictures]
    )
    assert audit(SERVICE, "run", eps=[16])["rates"] == audit(SERVICE, "fresh", eps=[16])["rates"]
    assert audit(SERVICE, "run", eps=[16])["rates"][1]["count"] < 12


def test_an_answer_that_is_no_class_is_an_error_and_never_a_failed_attack():
    for answer, message in (("pink", "none of the 3 classes"), (7, "class 7"), (None, "a name, an index")):
        with pytest.raises(InputError, match=message):
            audit(lambda pictures, answer=answer: [answer] * len(pictures), "run")


def test_a_checkpoint_is_never_unpickled():
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    torch.save({"fc.weight": Payload()}, "model.pt")
    with pytest.raises(InputError):
        load_model("timm:test_resnet:model.pt")
    assert not Path("ran").exists()


def test_an_onnx_model_of_bytes_with_its_channels_last():
    class Bytes(Tint):
        def forward(self, images):
            return super().forward(images.float().permute(0, 3, 1, 2) / 255)

    torch.onnx.export(Bytes().eval(), (torch.zeros(1, 8, 12, 3, dtype=torch.uint8),), "model.onnx", verbose=False)
    model, images = load_model("onnx:model.onnx", hints=Hints()), torch.randint(256, (3, 3, 8, 12)) / 255
    assert model.size == (8, 12) and torch.allclose(model(images), Tint()(images), atol=1e-3)
