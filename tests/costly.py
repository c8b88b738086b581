"""Tests that spend seconds on each case, compiling a sampler or building a large graph.

The README's test command runs only as many of each one's cases as is given here, evenly spaced from the first. The
others get the marker ``slow``.
"""

KEPT = {
    # analysis
    "test_a_closed_form_regression_and_a_posterior_agree_with_theory": 0,
    "test_a_posterior_and_the_prior_that_drives_it": 0,
    "test_profiles_of_families_against_scipy": 4,
    # backend
    "test_a_gamma_whose_tail_has_a_free_shape": 1,
    "test_it_compares_like_the_same_spec_and_folds_do_not_recompile": 0,
    "test_scores_do_not_depend_on_the_size_of_a_chunk": 0,
    "test_an_ordered_transform_gets_its_constant": 0,
    "test_named_dimensions": 0,
    "test_single_precision_as_the_users_default": 0,
    # batch
    "test_sigkill_and_ctrl_c_lose_nothing": 0,
    # compatibility
    "test_a_released_value": 16,
    "test_posterior_means_within_their_monte_carlo_error": 0,
    # conformance
    "test_every_kind_of_censoring_for_every_family": 3,
    "test_nuts_on_censored_rows_matches_quadrature": 0,
    "test_weights_equal_repeated_rows": 6,
    # derivation
    "test_any_of_several_maxima_will_do": 0,
    "test_mutations_fail": 8,
    "test_right_results_pass": 8,
    "test_three_parameters_go_to_nuts": 0,
    # inference
    "test_a_posterior_predicts_labels": 0,
    "test_an_improper_posterior_is_not_ok": 0,
    "test_ml_agrees_with_statsmodels": 27,
    "test_units_origin_and_row_order_leave_the_maximum_unchanged": 0,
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
    "test_an_outlier_is_repaired": 0,
    "test_bridge_sampling_gets_the_constants_of_transforms": 0,
    "test_roaches": 0,
    "test_without_a_budget_an_outlier_is_flagged": 0,
    # store
    "test_a_posterior_with_awkward_column_names": 0,
    "test_loading_learns_nothing": 0,
}
