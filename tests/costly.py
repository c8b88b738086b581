"""Tests that spend seconds on each case, compiling a sampler or building a large graph.

The README's test command runs only as many of each one's cases as is given here, evenly spaced from the first. The
others get the marker ``slow``.
"""

KEPT = {
    # backend
    "test_an_ordered_transform_gets_its_constant": 0,
    # compatibility
    "test_posterior_means_within_their_monte_carlo_error": 1,
    "test_values": 45,
    # conformance
    "test_every_kind_of_censoring_for_every_family": 3,
    "test_nuts_on_censored_rows_matches_quadrature": 0,
    "test_weights_equal_repeated_rows": 6,
    # derivation
    "test_three_parameters_go_to_nuts": 0,
    # inference
    "test_a_change_of_unit_changes_only_the_unit": 4,
    "test_collinear_columns_under_flat_priors_are_improper": 0,
    "test_correlated_effects_against_the_marginal_likelihood": 0,
    "test_every_family_mixes": 2,
    "test_evidence_and_order_of_overlapping_components_match_a_grid": 0,
    "test_nuts_at_any_scale": 0,
    "test_posteriordb_mixture_and_its_evidence": 0,
    "test_posteriordb_regression": 0,
    "test_sleepstudy_agrees_with_statsmodels": 0,
    "test_verify_by_quadrature": 1,
    "test_verify_is_undecided_beyond_two_parameters": 0,
    "test_verify_passes_right_draws_and_fails_wrong_ones": 1,
    # reference
    "test_a_regression_prior_is_not_centred_in_secret": 0,
    "test_radiata_pine": 0,
    # selection
    "test_an_outlier_is_repaired": 1,
    "test_bridge_sampling_gets_the_constants_of_transforms": 1,
    "test_roaches": 0,
    # store
    "test_a_posterior_with_awkward_column_names": 0,
    "test_loading_learns_nothing": 0,
}
