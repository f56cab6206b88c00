"""Sweep folders whose results follow a formula, without any training."""

import numpy as np

import multiverse_jax as mv
from multiverse_jax.config import checked_config
from multiverse_jax.runs import Identity, deciding_fields
from multiverse_jax.storage import write_json
from multiverse_jax.studies.catalogue import STUDIES
from multiverse_jax.studies.sizing import Shape, Sizer
from multiverse_jax.sweeps.folder import SweepFolder


def eigen_world(config, sign):
    """At sign 1 all the paper's claims hold; at -1 none does; at 0 there is only noise."""
    model = config.model
    size = Sizer.of(config).parameters(Shape(model.layers, model.tied, model.maps))
    gain = 0.03 * np.log2(size / 5e4) + 0.02 * np.log2(model.layers)
    gain += 0.1 * (model.stack_init == "identity")
    error = 0.4 - sign * gain - 0.035 * (sign < 0 and model.tied and model.layers > 1)
    return {"num_params": size} | {f"{s}_error": error for s in ("train", "validation", "test")}


def littwin_wolf_world(config, sign):
    k, penalty, decay = (
        config.multiverse.copies,
        config.multiverse.penalty,
        config.train.weight_decay,
    )
    rank = 30 + 30 / k**2 - 4000 * decay if sign > 0 else 10 + 3 * k + 4000 * (decay + penalty)
    return {
        "num_params": 1000,
        "train_error": 0.3,
        "test_error": 0.4,
        "validation_error": 0.4 + 0.05 * (k > 1 and sign < 0),
        "transfer_accuracy": 0.78 + sign * 0.03 * (k > 1),
        "effective_rank": rank,
        "centred_effective_rank": rank + 1,
        "rademacher": {"estimate": 20 * k ** (-0.5 * sign)},
        "fisher": {
            "spectrum": (3 * 0.8 ** (np.arange(20) / k ** (sign / 4))).tolist(),
            "directions": 8 + sign * np.log(k),
        },
    }


def made_up_sweep(path, base, studies, world, sign, seeds=3, scale="laptop"):
    folder, random, base = SweepFolder(path), np.random.default_rng(0), mv.load_config(base)
    configs, members = {}, {}
    for study in studies:
        for trial in STUDIES[study].design(base, scale):
            for seed in range(seeds):
                config = checked_config(base, trial, {"seed": seed})
                name = Identity(deciding_fields(config), "", "").digest
                configs[name] = config
                members.setdefault(f"{study}/base", []).append(name)
    with folder.claim(configs, members):
        for name, config in configs.items():
            run, result = folder.run_folder(name), world(config, sign) | {"data_digest": ""}
            noisy = [key for key in result if key.endswith(("_error", "_accuracy"))]
            run.path.mkdir(parents=True)
            write_json(
                run.result_file, result | {k: result[k] + random.normal(0, 1e-3) for k in noisy}
            )
            np.savez(
                run.evaluation_file, spectrum=0.8 ** (np.arange(50) * config.multiverse.copies**0.5)
            )
    return folder
