"""Tests that spend seconds on each case, compiling a sampler or building a large graph.

Each table gives how many of a test's cases go on, evenly spaced from the first. Those that `KEPT` leaves out get the
marker ``slow``. Of the rest, those that `QUICK` leaves out get the marker ``extended``: `.ci/run` runs them, and the
README's test command does not.
"""

KEPT = {
    # analysis
    "test_a_posterior_and_the_prior_that_drives_it": 0,
    "test_profiles_of_families_against_scipy": 4,
    # backend
    "test_a_gamma_whose_tail_has_a_free_shape": 1,
    "test_it_compares_like_the_same_spec_and_folds_do_not_recompile": 0,
    "test_scores_do_not_depend_on_the_size_of_a_chunk": 0,
    "test_an_ordered_transform_gets_its_constant": 0,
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
    "test_verify_by_quadrature": 1,
    "test_verify_is_undecided_beyond_two_parameters": 0,
    "test_verify_passes_right_draws_and_fails_wrong_ones": 1,
    # models
    "test_components_of_one_location_are_said_to_change_places": 0,
    # reference
    "test_a_regression_prior_is_not_centred_in_secret": 0,
    # selection
    "test_an_outlier_is_repaired": 1,
    "test_bridge_sampling_gets_the_constants_of_transforms": 1,
    "test_without_a_budget_an_outlier_is_flagged": 0,
    # store
    "test_a_posterior_with_awkward_column_names": 0,
}

QUICK = {
    # any_pymc
    "test_a_change_point_has_its_posterior_and_its_evidence": 0,
    "test_a_fit_with_latent_variables_is_saved_pickled_checked_and_drawn": 1,
    "test_a_laplace_approximation_that_is_far_off_is_not_ok": 0,
    "test_item_response_follows_gaussian_quadrature": 0,
    "test_loo_does_the_same_for_a_formula": 0,
    # comparisons with published results
    "test_posteriordb_mixture_and_its_evidence": 0,
    "test_posteriordb_regression": 0,
    "test_sleepstudy_agrees_with_statsmodels": 0,
    "test_radiata_pine": 0,
    "test_roaches": 0,
    # analysis
    "test_a_closed_form_regression_and_a_posterior_agree_with_theory": 0,
    "test_a_right_model_of_every_family_passes": 3,
    "test_each_fault_is_named_with_what_to_try": 0,
    "test_nested_models_inside_and_on_an_edge": 2,
    "test_on_an_edge_half_the_null_is_at_0": 0,
    # backend
    "test_a_joint_density_counts_once": 0,
    "test_latent_variables_are_sampled": 0,
    "test_named_dimensions": 0,
    "test_single_precision_as_the_users_default": 0,
    "test_the_vectorised_graph_equals_pymcs_own_functions": 1,
    "test_what_needs_a_density_for_each_row_is_refused": 0,
    # batch
    "test_a_local_pool_outlives_a_worker": 0,
    "test_sigkill_and_ctrl_c_lose_nothing": 0,
    "test_three_nights_on_dask_with_a_worker_paused": 0,
    # cli
    "test_fit_with_a_prior": 2,
    "test_the_families_that_suit_a_column": 2,
    # compatibility
    "test_a_released_value": 6,
    # conformance
    "test_a_censored_log_response_is_a_lognormal": 0,
    "test_draws_follow_the_distribution": 5,
    "test_every_kind_of_censoring_for_every_family": 1,
    "test_mixtures_with_and_without_censoring": 3,
    "test_parameters_are_recovered_and_the_likelihood_is_scipys": 8,
    "test_recovery_by_maximum_likelihood": 2,
    "test_the_compiled_posterior_is_that_of_the_plain_pymc_model": 4,
    "test_weights_equal_repeated_rows": 2,
    # data
    "test_a_design_at_the_limit_takes_little_more_memory_than_itself": 0,
    # derivation
    "test_a_result_passes_and_its_mutation_fails": 3,
    "test_mutations_fail": 3,
    "test_random_text": 0,
    "test_random_values_given_or_returned": 0,
    # inference
    "test_a_prediction_outside_its_range_is_nan_with_a_note": 2,
    "test_every_family_mixes": 1,
    "test_no_false_boundary_no_missed_one_and_no_better_optimum": 0,
    "test_verify_by_quadrature": 0,
    "test_what_find_map_returns_is_the_estimate": 2,
    # models
    "test_sampled_clusters_that_differ_only_in_a_later_column_keep_their_labels": 0,
    "test_the_posterior_of_cuts_is_drawn": 0,
    "test_the_posterior_of_singular_rows_is_improper": 0,
    # selection
    "test_an_outlier_is_repaired": 0,
    "test_bridge_sampling_gets_the_constants_of_transforms": 0,
    "test_chains_agree_with_enumeration_within_their_error": 0,
    "test_each_method_of_evidence": 0,
    "test_folds_do_not_recompile_and_models_share_their_splits": 0,
    "test_held_out_rows_cannot_influence_their_folds_fit": 1,
    "test_scores_equal_those_of_the_sixteen_models_written_out": 1,
    # spec
    "test_any_formula_gives_a_design_or_our_own_error": 0,
    "test_only_our_own_errors": 0,
    # store
    "test_a_new_process_predicts_and_arviz_opens_a_posterior": 0,
    "test_loading_learns_nothing": 0,
}
