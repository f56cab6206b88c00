"""A function for each command, with plain arguments and a result to look at."""

import lazy_loader

# Release 0.1.0 had these two in a module of this name.
__getattr__, _, __all__ = lazy_loader.attach(
    __name__, submod_attrs={"models": ["load"], "training": ["train"]}
)
