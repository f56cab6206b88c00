"""The studies of Littwin and Wolf, the most informative first."""

from multiverse_jax.studies import needs
from multiverse_jax.studies.littwin_wolf import complexity, rank, transfer
from multiverse_jax.studies.study import Study

STUDIES = {
    "transfer": Study(
        "Transfer to unseen classes (Tables IV and V)",
        transfer.rows,
        transfer.claims,
        transfer.pictures,
        transfer.tables,
        needs=(*needs.SPECTRUM, needs.TARGET),
        shows_all=True,
    ),
    "rank": Study(
        "Rank and complexity against k (Fig. 2, Sections IV and VII)",
        rank.over_copies,
        rank.claims_on_copies,
        rank.pictures_of_copies,
        needs=needs.SPECTRUM,
        probes=complexity.probes,
    ),
    "regularisation": Study(
        "Rank against λ and weight decay (Sections V and VII)",
        rank.over_regularisation,
        rank.claims_on_regularisation,
        rank.pictures_of_regularisation,
        needs=needs.SPECTRUM,
    ),
}
