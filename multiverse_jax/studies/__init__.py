"""The papers' studies and their follow-ups: designs, claims and pictures."""

# Apart from the catalogue, so that `--help` can list them without importing JAX.
NAMES = (
    *("grid", "layers", "tied", "parameters", "maps", "initialisation"),
    *("transfer", "rank", "regularisation"),
    *("controls", "leads", "noise"),
)
SCALES = ("laptop", "workstation", "paper")
