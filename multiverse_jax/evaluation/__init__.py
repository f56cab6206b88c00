"""Verification, spectra and complexity bounds: arrays in, numbers out, in float64."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submodules=[
        "all_pairs",
        "arrays",
        "complexity",
        "joint_bayesian",
        "pairs",
        "rademacher",
        "scatter",
        "spectra",
        "strangers",
        "verification",
    ],
)
