import html
import json
import os
import re
import shutil
import subprocess

import pytest

from multiverse_jax.reporting.run_report import write_run_report
from tests.reporting.folders import AWKWARD_NAMES, copy_of, with_classes

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--dump-dom",
    "--allow-file-access-from-files",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# The report forbids scripts, so a second page holds it in a frame as wide as a phone.
PHONE = """<iframe src="report.html" width="360" onload="
  const page = this.contentDocument, root = page.documentElement;
  document.body.textContent = JSON.stringify({
    images: [...page.images].map(image => image.naturalWidth),
    scripts: page.scripts.length,
    sideways: root.scrollWidth - root.clientWidth,
    text: page.body.textContent,
  })"></iframe>"""


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
@pytest.mark.filterwarnings("error::UserWarning")
def test_the_page_alone_shows_its_pictures_and_names_on_a_phone(tiny_run, tmp_path):
    folder = with_classes(copy_of(tiny_run.folder, tmp_path / "run"), AWKWARD_NAMES)
    shutil.copy(write_run_report(folder.path), tmp_path)
    (tmp_path / "phone.html").write_text(PHONE)
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [CHROMIUM, *FLAGS, *as_root, f"--user-data-dir={tmp_path / 'profile'}"]
    command.append((tmp_path / "phone.html").as_uri())
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert len(seen["images"]) == len(list(folder.path.glob("figures/*.png"))) > 5
    assert all(seen["images"])
    assert (seen["scripts"], seen["sideways"]) == (0, 0)
    assert "<script>alert(1)</script>" in seen["text"]
    assert "W" * 200 in seen["text"]
