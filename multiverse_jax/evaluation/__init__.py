"""Verification, spectra and complexity bounds: arrays in, numbers out, in float64."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submodules=[
        "arrays",
        "complexity",
        "cones",
        "few_shot",
        "intervals",
        "joint_bayesian",
        "pairs",
        "rademacher",
        "retrieval",
        "spectra",
        "strangers",
        "thresholds",
        "verification",
    ],
)
