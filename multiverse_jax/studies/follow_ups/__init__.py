"""Studies that go on from Littwin and Wolf: should copies be turned on, and where?"""

from multiverse_jax.studies import needs
from multiverse_jax.studies.follow_ups import controls, leads, noise, tuning
from multiverse_jax.studies.study import Study

STUDIES = {
    "controls": Study(
        "Copies against simpler ways to a good embedding",
        controls.conventional,
        controls.claims,
        controls.pictures,
        controls.tables,
        needs=(*needs.SPECTRUM, needs.TARGET, tuning.CLASSES_TO_SPARE),
        sequel=controls.tuned,
        probes=controls.probes,
        shows_all=True,
    ),
    "leads": Study(
        "Copies under other conditions",
        leads.from_scratch,
        leads.claims,
        leads.pictures,
        leads.tables,
        needs=(needs.UNTRAINED_TRUNK, *needs.SPECTRUM, needs.TARGET),
        sequel=leads.on_a_trained_trunk,
        shows_all=True,
    ),
    "noise": Study(
        "Copies in the first layer, against image noise",
        noise.first_layer_copies,
        noise.claims,
        noise.pictures,
        noise.tables,
        needs=(needs.UNTRAINED_TRUNK, needs.COPIES_IN_TRUNK, needs.TEST),
        probes=noise.probes,
        shows_all=True,
    ),
}
