"""What this machine can hold and compute, asked before anything is allocated."""

import logging
import math
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from multiverse_jax.devices import host_bytes
from multiverse_jax.errors import UserError
from multiverse_jax.layers.convolution import choosing
from multiverse_jax.models.classifier import Classifier, for_any_backend, variable_shapes

logger = logging.getLogger(__name__)

# In host memory, data beyond this is better left to the system's page cache.
_MOST_HOST_BYTES_FOR_DATA = 2**30
# The multiply-adds of a forward pass that make a training step of about half a millisecond at
# 50 TFLOP/s. With less, an accelerator would mostly launch kernels and wait for the others.
_LEAST_WORK_FOR_AN_ACCELERATOR = 2**32


def multiply_adds(model: Classifier, image_shape: tuple[int, int, int]) -> int:
    """Those of the convolutions and matrix products, for one image. It uses no device.

    XLA's own count is not offered for a GPU or a TPU before compiling.
    """
    model, image = for_any_backend(model), jax.ShapeDtypeStruct((1, *image_shape), np.float32)
    with choosing("reference"):
        program = jax.make_jaxpr(model.apply)(variable_shapes(model, image_shape), image)
    return _multiply_adds(program)


def _multiply_adds(program: Any) -> int:
    total = 0
    for equation in program.eqns:
        name, params = equation.primitive.name, equation.params
        if name in ("conv_general_dilated", "dot_general"):
            kernel, numbers = equation.invars[1].aval.shape, params["dimension_numbers"]
            summed = numbers[0][1] if name == "dot_general" else numbers.rhs_spec[1:]
            total += equation.outvars[0].aval.size * math.prod(kernel[axis] for axis in summed)
        inner = sum(_multiply_adds(value) for value in params.values() if hasattr(value, "eqns"))
        total += inner * params.get("length", 1)
    return total


def devices_worth_using(
    model: Classifier, image_shape: tuple[int, int, int], batch_size: int
) -> list[jax.Device]:
    """As many of one host's accelerators as a step keeps busy. CPUs and hosts are all used."""
    devices = jax.devices()
    if jax.default_backend() == "cpu" or jax.process_count() > 1:
        return devices
    work = 0 if model.takes_features else batch_size * multiply_adds(model, image_shape)
    return devices[: max(1, work // _LEAST_WORK_FOR_AN_ACCELERATOR)]


def device_bytes(mesh: Mesh) -> int:
    """The memory of one device. CPU devices share the host's."""
    stats = mesh.local_devices[0].memory_stats() or {}
    return stats.get("bytes_limit") or host_bytes() // len(mesh.local_devices)


def tree_bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def step_bytes(step: jax.stages.Compiled) -> int:
    """What one device needs to run a compiled step."""
    use = step.memory_analysis()
    return use.argument_size_in_bytes + use.temp_size_in_bytes if use else 0


def require_memory(needed: int, mesh: Mesh, what: str, remedy: str) -> None:
    if needed > (available := device_bytes(mesh)):
        raise UserError(
            f"{what} would take {needed / 1e9:,.1f} GB on each device, which has "
            f"{available / 1e9:,.1f} GB. {remedy}"
        )


def data_fits(data_bytes: int, used: int, mesh: Mesh) -> bool:
    """Whether a copy of the data on each device leaves room for evaluation and checkpoints."""
    if jax.default_backend() == "cpu" and data_bytes * mesh.size > _MOST_HOST_BYTES_FOR_DATA:
        return False
    return data_bytes <= (device_bytes(mesh) - used) // 2


def warn_if_bfloat16_is_slow(cpu_info: Path = Path("/proc/cpuinfo")) -> None:
    if jax.default_backend() != "cpu":
        return
    flags = set(cpu_info.read_text().split()) if cpu_info.exists() else set()
    if not flags & {"avx512_bf16", "amx_bf16", "bf16"}:
        logger.warning(
            "This CPU reports no bfloat16 instructions, so train.precision=float32 may be faster."
        )
