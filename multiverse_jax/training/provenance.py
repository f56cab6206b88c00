"""What a result was computed with."""

import importlib.metadata
import platform
from typing import Any

import jax

from multiverse_jax.training.compiled import CompiledRun

_LIBRARIES = ("multiverse-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
# What JAX does with a float32 product unless told otherwise; TF32 needs Ampere or later.
_DEFAULT_PRODUCTS = {"cpu": "float32", "gpu": "tensorfloat32 where supported", "tpu": "bfloat16"}


def provenance(compiled: CompiledRun) -> dict[str, Any]:
    precision = compiled.config.train.precision
    products = jax.config.values["jax_default_matmul_precision"] or _DEFAULT_PRODUCTS.get(
        jax.default_backend(), "default"
    )
    return {
        "precision": precision,
        "product_precision": products if precision == "float32" else precision,
        "device": compiled.mesh.local_devices[0].device_kind,
        "device_count": compiled.mesh.size,
        "host_count": jax.process_count(),
        "image_shape": compiled.dataset.preprocessing.image_shape,
        "data_digest": compiled.dataset.digest,
        "versions": {"python": platform.python_version()}
        | {name: _version(name) for name in _LIBRARIES},
    }


def _version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:  # A checkout that is run without installing.
        return None
