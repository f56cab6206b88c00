"""The one training loop: steps, validation and checkpoints, from wherever the run left off."""

import collections
import contextlib
import copy
import logging
import math
import time
from typing import Any

import jax
import numpy as np

from multiverse_jax.data.dataset import Split
from multiverse_jax.devices import replicated
from multiverse_jax.errors import DivergedError, Interrupted, UserError
from multiverse_jax.inference.forward import LARGEST_BATCH
from multiverse_jax.inference.model import Model, answer_of, difference_from
from multiverse_jax.inference.scoring import compare_paths, score
from multiverse_jax.models.classifier import Variables
from multiverse_jax.models.names import is_built_in
from multiverse_jax.runs import RunFolder
from multiverse_jax.stopping import StopRequest
from multiverse_jax.training import hosts
from multiverse_jax.training.checkpoints import Checkpoints, Progress, Snapshot
from multiverse_jax.training.compiled import CompiledRun
from multiverse_jax.training.feed import Feed
from multiverse_jax.training.monitor import Monitor
from multiverse_jax.training.step import Metrics, TrainState

logger = logging.getLogger(__name__)

# The host reads the metrics of a call only when this many later ones are queued behind it.
# With no limit, XLA's CPU devices can deadlock in an all-reduce.
CALLS_IN_FLIGHT = 2
# Asking other hosts whether they were told to stop makes all of them wait.
_CALLS_BETWEEN_POLLS_OF_HOSTS = 20
_IMAGES_FOR_PATH_AGREEMENT = 512


def fit(compiled: CompiledRun, folder: RunFolder, goal: float = 0.0) -> tuple[Model, Progress]:
    """Trains to the last step, or until a validation error has been below `goal`.

    Only the primary host knows which weights were chosen.
    """
    with contextlib.closing(Checkpoints(folder.checkpoints)) as checkpoints:
        snapshot = hosts.on_primary(lambda: _restored(checkpoints, compiled, folder))
        if snapshot:
            logger.info("Resuming from step %s.", f"{snapshot.progress.step:,}")
        else:
            state = _on_host(compiled.new_state())
            snapshot = Snapshot(state, state.variables, Progress())
        loop = _Loop(compiled, checkpoints, snapshot)
        if loop.progress.step < compiled.total_steps and loop.progress.best_error >= goal:
            loop.run(folder, goal)
    return compiled.model_with(loop.best), loop.progress


def _restored(
    checkpoints: Checkpoints, compiled: CompiledRun, folder: RunFolder
) -> Snapshot | None:
    """The latest snapshot, unless the user's trunk was edited since, which no config shows."""
    snapshot = checkpoints.restore(compiled.template)
    if snapshot and (answer := snapshot.progress.trunk_answer):
        model = compiled.model_with(snapshot.state.variables)
        if difference := difference_from(model, answer):
            raise UserError(
                f"The trunk {model.config.model.name} has changed since the run in {folder.path} "
                f"was stopped: {difference}. Undo the edit to resume it, or give another --workdir."
            )
    return snapshot


class _Loop:
    def __init__(self, compiled: CompiledRun, checkpoints: Checkpoints, snapshot: Snapshot) -> None:
        self.compiled, self.checkpoints = compiled, checkpoints
        self.state = jax.device_put(snapshot.state, replicated(compiled.mesh))
        self.best, self.progress = snapshot.best, snapshot.progress
        self.monitor: Monitor | None = None

    def run(self, folder: RunFolder, goal: float) -> None:
        compiled, progress = self.compiled, self.progress
        per_epoch, per_checkpoint = (
            compiled.order.steps_per_epoch,
            compiled.config.train.checkpoint_every,
        )
        with contextlib.ExitStack() as stack:
            stop = stack.enter_context(StopRequest())
            feed = stack.enter_context(compiled.feed(progress.step))
            if hosts.is_primary():
                self.monitor = Monitor(folder, progress.step, compiled.total_steps)
                stack.callback(self.monitor.close)
                self._compile_validation()
            started = time.perf_counter() - progress.seconds
            last = False
            while not last:
                upcoming = [(progress.step // n + 1) * n for n in (per_epoch, per_checkpoint)]
                self._step_until(min(*upcoming, compiled.total_steps), feed, stop)
                state = self._finite_state()
                last = progress.step == compiled.total_steps
                if hosts.is_primary() and (last or progress.step % per_epoch == 0):
                    self._validate(state.outcome)
                last = last or bool(goal and hosts.largest(progress.best_error < goal))
                progress.seconds = time.perf_counter() - started
                signal_number = hosts.largest(stop.signal_number)
                if hosts.is_primary() and (
                    last or signal_number or progress.step % per_checkpoint == 0
                ):
                    self._save(state)
                if last or signal_number:
                    hosts.on_primary(self.checkpoints.wait)
                if signal_number:
                    raise Interrupted(signal_number, progress.step)

    def _save(self, state: TrainState) -> None:
        progress = copy.deepcopy(self.progress)
        if not is_built_in(self.compiled.config.model.name):
            progress.trunk_answer = answer_of(self.compiled.model_with(state.variables))
        self.checkpoints.save(Snapshot(state, self.best, progress))

    def _step_until(self, end: int, feed: Feed, stop: StopRequest) -> None:
        """Takes steps up to `end`, or fewer, but at least one, if told to stop."""
        queued: collections.deque[Metrics] = collections.deque()
        poll_every = 1 if jax.process_count() == 1 else _CALLS_BETWEEN_POLLS_OF_HOSTS
        step, calls = self.progress.step, 0
        while step < end:
            count = max(count for count in self.compiled.runners if count <= end - step)
            self.state, metrics = self.compiled.runners[count](self.state, feed(step, count))
            queued.append(metrics)
            step, calls = step + count, calls + 1
            if len(queued) > CALLS_IN_FLIGHT:
                self._count(queued.popleft())
            self.checkpoints.raise_if_failed()
            if calls % poll_every == 0 and hosts.largest(stop.signal_number):
                break
        for metrics in queued:
            self._count(metrics)

    def _count(self, stacked: Metrics) -> None:
        progress = self.progress
        columns = {name: values.tolist() for name, values in _on_host(stacked).items()}
        for values in zip(*columns.values(), strict=True):
            if not all(map(math.isfinite, values)):
                raise self._diverged(progress.step + 1)
            progress.count(dict(zip(columns, values, strict=True)))
            if not self.monitor:
                continue
            self.monitor.advance()
            last = progress.step == self.compiled.total_steps
            if last or progress.step % self.compiled.config.train.log_every == 0:
                self._log(progress.take_means())

    def _log(self, figures: dict[str, float]) -> None:
        assert self.monitor
        step = self.progress.step
        self.monitor.log(
            {"step": step, "epoch": step / self.compiled.order.steps_per_epoch, **figures}
        )

    def _finite_state(self) -> TrainState:
        state = _on_host(self.state)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
            raise self._diverged(self.progress.step)
        return state

    def _validate(self, variables: Variables) -> None:
        """Keeps the weights if they are the best so far, or the latest where there is no judge."""
        progress, validation = self.progress, self.compiled.dataset.validation
        if not validation:
            self.best, progress.best_step = variables, progress.step
            return
        figures = _validation_figures(self.compiled.model_with(variables), validation)
        error, loss = figures["validation_error"], figures["validation_loss"]
        if not math.isfinite(loss):
            raise self._diverged(progress.step)
        self._log(figures)
        if (error, loss) < (progress.best_error, progress.best_loss):
            self.best, progress.best_step = variables, progress.step
            progress.best_error, progress.best_loss = error, loss
        elif self.compiled.config.train.prefer_later and within_chance(
            error, progress.best_error, len(validation)
        ):
            self.best, progress.best_step = variables, progress.step

    def _compile_validation(self) -> None:
        """Keeps that compilation out of the run's images a second."""
        if validation := self.compiled.dataset.validation:
            _validation_figures(
                self.compiled.model_with(self.best), validation.spread(LARGEST_BATCH)
            )

    def _diverged(self, step: int) -> DivergedError:
        config = self.compiled.config
        remedies = [f"lower train.learning_rate (now {config.train.learning_rate:g})"]
        if config.multiverse.copies > 1:
            remedies.append(f"lower multiverse.penalty (now {config.multiverse.penalty:g})")
        remedies += [
            f"set train.{name}" for name in ("clip_norm", "warmup_steps") if not config.train[name]
        ]
        return DivergedError(
            f"Training diverged: the loss or the weights are not finite at step {step:,}. "
            f"Earlier checkpoints are intact.\nIn a new run, {' or '.join(remedies)}."
        )


def within_chance(error: float, least: float, count: int) -> bool:
    """Whether `error` is within a standard error of the `least` so far, both on `count` images.

    The least of many noisy errors is mostly luck, while weights improve as the rate falls.

    >>> [within_chance(wrong / 60, 0, 60) for wrong in (1, 2)], within_chance(0.11, 0.1, 5000)
    ([True, False], False)
    """
    # As if one more were wrong and one more right, so that no mistakes do not mean no doubt.
    share = (least * count + 1) / (count + 2)
    return error - least <= math.sqrt(2 * share * (1 - share) / count)


def _validation_figures(model: Model, validation: Split) -> dict[str, float]:
    scores = score(model, validation)
    figures = {"validation_error": scores.error, "validation_loss": scores.loss}
    if model.classifier.copies:
        sample = validation.spread(_IMAGES_FOR_PATH_AGREEMENT)
        figures["path_agreement"], _ = compare_paths(model, sample)
    return figures


def _on_host(tree: Any) -> Any:
    """A copy, since on a CPU a view would share memory with a state that is about to be donated."""
    return jax.tree.map(np.array, tree)
