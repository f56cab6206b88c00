"""The fields that every study of copies sets."""

from ml_collections import ConfigDict

from multiverse_jax.sweeps.folder import Overrides

K, PENALTY, DECAY = "multiverse.copies", "multiverse.penalty", "train.weight_decay"
# For a config that has none.
USUAL_DECAY = 5e-4


def with_copies(base: ConfigDict, copies: int) -> Overrides:
    """Copies in the head, over an embedding, which a trunk without one is given."""
    return {K: copies, "multiverse.at": ("head",), "model.embedding": base.model.embedding or 100}
