"""The studies of Eigen et al., Section 3."""

from multiverse_jax.studies import needs
from multiverse_jax.studies.eigen import claims, designs, pictures
from multiverse_jax.studies.study import Study

_NEEDS = needs.RECURSIVE, needs.UNTRAINED_TRUNK, needs.TEST

STUDIES = {
    "grid": Study(
        "Maps and layers, tied and untied (Figs. 2 and 3, Table 1)",
        designs.grid,
        claims.size_helps,
        pictures.grids,
        claims.table_1,
        needs=_NEEDS,
    ),
    "layers": Study(
        "Case 1: layers, at fixed maps and parameters (Figs. 4 and 5)",
        designs.grid,
        claims.layers_help,
        pictures.depth_curves,
        needs=_NEEDS,
    ),
    "tied": Study(
        "Case 1 at one width: tied layers (Fig. 4)",
        designs.tied_depths,
        claims.tied_layers_help,
        pictures.tied_depth_curves,
        needs=_NEEDS,
    ),
    "parameters": Study(
        "Case 2: parameters, at fixed maps and layers (Fig. 6)",
        designs.same_shape_pairs,
        claims.parameters_help,
        lambda outcomes: pictures.tied_against_untied(outcomes, designs.by_shape),
        needs=_NEEDS,
    ),
    "maps": Study(
        "Case 3: maps, at fixed parameters and layers (Fig. 7)",
        designs.same_size_pairs,
        claims.maps_do_not_matter,
        lambda outcomes: pictures.tied_against_untied(outcomes, designs.by_size),
        needs=_NEEDS,
    ),
    "initialisation": Study(
        "Identity against Gaussian initialisation (Section 3.1)",
        designs.initialisations,
        claims.identity_helps,
        pictures.initialisation_curves,
        needs=_NEEDS,
    ),
}
