"""Recursive conv nets and multiverse networks in JAX and Flax."""

import lazy_loader

# The names are those of __init__.pyi. Each is imported on first use, and JAX with it.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# A star import must not replace Python's `list`, or the `nnx` that came from Flax.
__all__ = [name for name in __all__ if name not in ("list", "nnx", "evaluation")]
