import contextlib

import pytest

from multiverse_jax.runs import RunFolder
from multiverse_jax.training.monitor import Monitor


@pytest.mark.parametrize(
    ("cosines", "warnings"), [((0.1, 0.8, 0.6, 0.19), 0), ((0.1, 0.8, 0.9, 0.9), 1)]
)
def test_copies_are_said_to_have_merged_only_if_they_end_so(tmp_path, caplog, cosines, warnings):
    with contextlib.closing(Monitor(RunFolder(tmp_path), 0, total_steps=4)) as monitor:
        for step, cosine in enumerate(cosines, start=1):
            monitor.log({"step": step, "mean_abs_cosine": cosine})
            monitor.log({"step": step, "validation_error": 0.5})
    assert caplog.text.count("have merged (mean |cosine|") == warnings
