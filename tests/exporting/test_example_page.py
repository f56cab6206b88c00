"""The page in examples/browser, in a real browser."""

import dataclasses
import functools
import http.server
import json
import os
import queue
import re
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from sklearn.datasets import load_sample_image

import multiverse_jax as mv
from multiverse_jax.exporting.checking import sample_photos
from tests.reporting.test_browser import CHROMIUM, FLAGS

EXAMPLE = Path(__file__).parents[2] / "examples" / "browser"
# Holds the page in a frame, chooses each photo or the camera as a user would, and posts what the
# page shows.
DRIVER = """<iframe src="index.html"></iframe><script>onload = async () => {
  const page = frames[0].document, seen = {}, said = {};
  const [chooser, button, video] = ["input", "button", "video"].map(x => page.querySelector(x));
  const status = () => page.querySelector("[role=status]").textContent;
  const until = async (holds) => { while (!holds()) await new Promise(go => setTimeout(go, 20)); };
  await until(() => !status().startsWith("Loading"));
  for (const name of chooser.disabled ? [] : location.hash.slice(1).split(",")) {
    if (name === "camera") {
      button.click();
      await until(() => /^(Camera|Cannot use)/.test(status()));
      const camera = video.srcObject;
      if (camera) button.click();
      await until(() => !chooser.disabled && !camera?.active);
    } else {
      const chosen = new DataTransfer();
      chosen.items.add(new File([await (await fetch(name)).blob()], name));
      chooser.files = chosen.files;
      chooser.dispatchEvent(new Event("change"));
      await until(() => !chooser.disabled);
    }
    const rows = [...page.querySelectorAll("tr")];
    seen[name] = rows.map(row => [row.cells[0].textContent, row.querySelector("meter").value]);
    said[name] = status();
  }
  const fetched = frames[0].performance.getEntriesByType("resource").map(entry => entry.name);
  fetch("seen", {method: "POST", body: JSON.stringify({seen, said, fetched})});
}</script>"""

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH"),
    pytest.mark.skipif(
        not (EXAMPLE / "node_modules").is_dir(), reason=f"needs npm install in {EXAMPLE}"
    ),
]


def shown_in_browser(folder, photos, *more_flags):
    """What the driver posts, and the address that the folder was served at."""
    posted = queue.Queue()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_POST(self):
            posted.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    for file in EXAMPLE.iterdir():
        if file.suffix != ".onnx":
            (folder / file.name).symlink_to(file)
    (folder / "driver.html").write_text(DRIVER)
    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        flags = [flag for flag in FLAGS if flag != "--dump-dom"]
        flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        page = f"{address}driver.html#{','.join(photos)}"
        command = [CHROMIUM, *flags, *more_flags, f"--user-data-dir={folder / 'profile'}", page]
        with subprocess.Popen(command) as browser:
            try:
                return posted.get(timeout=120), address
            finally:
                browser.terminate()
                server.shutdown()


@pytest.mark.parametrize(
    ("geometry", "int8"), [({}, False), ({"fit": "pad", "crop": 0.75}, False), ({}, True)], ids=str
)
def test_the_page_agrees_with_predict_and_fetches_nothing_from_outside(tmp_path, geometry, int8):
    model = mv.load("cifar10_compact")
    model = dataclasses.replace(
        model,
        class_names=tuple(f"<b>{name}</b> é" for name in model.class_names),
        preprocessing=dataclasses.replace(model.preprocessing, **geometry),
    )
    china, flower = (Image.fromarray(load_sample_image(f"{x}.jpg")) for x in ("china", "flower"))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    china.resize((301, 200)).save(tmp_path / "turned.jpg", exif=exif)
    china.resize((20, 13)).convert("L").save(tmp_path / "tiny.png")
    flower.putalpha(Image.linear_gradient("L").resize(flower.size))
    flower.save(tmp_path / "faded.png")
    (tmp_path / "broken.png").write_text("not a picture")
    photos = [tmp_path / name for name in ("turned.jpg", "tiny.png", "faded.png")]
    options = {"int8": True, "calibration": photos} if int8 else {}
    mv.export(model, tmp_path / "model.onnx", **options)

    result, address = shown_in_browser(tmp_path, [*(photo.name for photo in photos), "broken.png"])
    assert result["said"]["broken.png"].startswith("Cannot read broken.png")
    assert result["seen"]["broken.png"] == []
    for photo, expected in zip(photos, model.predict(photos), strict=True):
        names, found = zip(*result["seen"][photo.name], strict=True)
        np.testing.assert_allclose(found, np.sort(expected)[:-6:-1], atol=0.1 if int8 else 2e-3)
        assert names[0] == model.class_names[expected.argmax()]
    assert any(name.endswith(".wasm") for name in result["fetched"])
    assert all(name.startswith(address) for name in result["fetched"])


def test_the_camera_is_classified_and_strangers_are_called_unknown(tmp_path):
    model = mv.load("cifar10_micro")
    frame = Image.fromarray(load_sample_image("flower.jpg")).resize((320, 240))
    frame.save(tmp_path / "camera.mjpeg", "JPEG", quality=95)
    photos = {f"{n}.png": x for n, x in enumerate(sample_photos(model.preprocessing)[::8])}
    for name, pixels in photos.items():
        Image.fromarray(pixels).save(tmp_path / name)
    distances = model.known_rule.distances(model.embed(list(photos.values())))
    rule = dataclasses.replace(model.known_rule, radius=float(np.median(distances)))
    mv.export(model := dataclasses.replace(model, known_rule=rule), tmp_path / "model.onnx")

    fake = [f"--use-fake-{part}-for-media-stream" for part in ("device", "ui")]
    fake.append(f"--use-file-for-fake-video-capture={tmp_path / 'camera.mjpeg'}")
    result, _ = shown_in_browser(tmp_path, ["camera", *photos], *fake)
    (expected,) = model.predict([frame])
    assert re.match(f"Camera: .*{model.class_names[expected.argmax()]}", result["said"]["camera"])
    for name, probability in result["seen"]["camera"]:
        assert probability == pytest.approx(expected[model.class_names.index(name)], abs=0.1)
    unknown = ["unknown" in result["said"][name] for name in photos]
    assert unknown == (distances >= rule.radius).tolist()
