"""Where metrics go: the progress bar, `metrics.jsonl` and TensorBoard."""

import logging
import shutil
import time
from typing import Any

from tqdm.auto import tqdm

from multiverse_jax.errors import explain_os_errors
from multiverse_jax.runs import RunFolder
from multiverse_jax.storage import DISK_REMEDY

logger = logging.getLogger(__name__)

# Orthogonal copies stay near 0.001, and merged ones near 0.9.
MERGED_COSINE = 0.5
_SHOWN = ("loss", "validation_error", "mean_abs_cosine")


class Monitor:
    def __init__(self, folder: RunFolder, step: int, total_steps: int) -> None:
        """Starts at `step`, forgetting what was logged after it, since those steps are redone."""
        from tensorboardX.event_file_writer import EventsWriter

        self._folder = folder
        self._shown: dict[str, str] = {}
        kept = [record for record in folder.read_metrics() if record["step"] <= step]
        folder.write_metrics(kept)
        shutil.rmtree(folder.tensorboard, ignore_errors=True)
        with self._writing_events():
            folder.tensorboard.mkdir(exist_ok=True)
            # Not SummaryWriter, whose thread would hide a full disk.
            self._events = EventsWriter(str(folder.tensorboard.absolute() / "events"))
        self._write_events(kept)
        self._bar = tqdm(total=total_steps, initial=step, unit="step", mininterval=1, smoothing=0.1)

    def advance(self) -> None:
        self._bar.update()

    def log(self, record: dict[str, Any]) -> None:
        self._folder.append_metrics(record)
        self._write_events([record])
        self._shown |= {name: f"{record[name]:.4f}" for name in _SHOWN if name in record}
        self._bar.set_postfix(self._shown, refresh=False)
        # Copies can lie close for much of a run and still part, so only its end is judged.
        if record["step"] == self._bar.total and record.get("mean_abs_cosine", 0) > MERGED_COSINE:
            logger.warning(
                "The copies have merged (mean |cosine| %.2f), so this is nearly an ordinary "
                "network. Raise multiverse.penalty.",
                record["mean_abs_cosine"],
            )

    def close(self) -> None:
        self._bar.close()
        with self._writing_events():
            self._events.close()

    def _write_events(self, records: list[dict[str, Any]]) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.proto.summary_pb2 import Summary

        with self._writing_events():
            for record in records:
                scalars = {name: value for name, value in record.items() if name != "step"}
                values = [Summary.Value(tag=tag, simple_value=v) for tag, v in scalars.items()]
                self._events.write_event(
                    Event(wall_time=time.time(), step=record["step"], summary=Summary(value=values))
                )
            self._events.flush()

    def _writing_events(self) -> Any:
        return explain_os_errors(f"write to {self._folder.tensorboard}", DISK_REMEDY)
