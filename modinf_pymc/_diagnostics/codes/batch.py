"""Findings about many groups, jobs, commands and saved results."""

from modinf_pymc._diagnostics.codes._code import caution, info, invalid

CODES = {
    "empty_keys": invalid("Left out {count:#row} with an empty group key ({columns}): row {rows:list11}."),
    "groups_with_notes": caution(
        "{count:,} of {total:#group} {verb} {kind}; see the column 'notes'. For {group}: {example}"
    ),
    "other_coding": caution("{change}, so {parameters:list} may not mean the same as in other groups."),
    "other_reference_label": caution(
        "The reference label of {column} is '{label}' here, since this group has no '{reference}', so no coefficient "
        "means the same as in other groups."
    ),
    "unseen_labels": caution("The fit gives the probability 0 to {labels:list}, which no row of this group has."),
    "predictions_with_notes": caution(
        "{count:,} of {total:#prediction} {kind}; see the column 'notes'. For example: {example}"
    ),
    "left_out_of_average": caution("The average leaves out {models}, which cannot predict this row:"),
    "next_best_model": caution("No model that is better by {criterion} can predict this row:"),
    "backtest_incomplete": caution("{count:,} of {total:#row} could not be forecast, and are not scored. {reason}"),
    "no_backtest": invalid("There is no backtest. {reason}"),
    "fewer_origins": info("The series is long enough for only {count:#origin}."),
    "backtests_with_notes": caution(
        "The backtest has notes in {count:#row}; see the column 'notes'. For example: {example}"
    ),
    "unscored_choice": caution("No model has a score on {criterion} here, so the first that can predict does."),
    "no_history": info("This group has no rows, so its forecast comes from the shared priors alone."),
    "unshared_priors": caution(
        "Nothing is shared about {parameters:list}, whose priors are wide defaults, so short and new groups may get "
        "very wide forecasts. Give each a prior with free names."
    ),
    "priors_moved": info(
        "The shared priors of {model!r} have moved, so every group was fitted again under the new ones."
    ),
    "priors_kept": info(
        "The shared priors of {model!r} have not moved enough to refit the other groups: new ones would raise a "
        "group's log evidence by {gain:.2g}, and it takes {limit:g}."
    ),
    "groups_drifted": caution("The latest rows of {count:#group} have left their forecasts; see monitor.parquet."),
    "monitor_lost": caution("{file} is missing, so the monitor has gone on without the forecasts that it held."),
    "groups_failed": invalid("{count} had failures; see failures.parquet. For {group}: {reason}"),
    "groups_need_care": caution("The {table} of {count} need care; see 'status' and 'notes' in {table}.parquet."),
    "other_versions": caution("Some of the work ran on other versions than the manifest's: {versions:list}."),
    "refitted_after_upgrade": info(
        "The folder held the work of an earlier version of modinf_pymc, so every group was fitted again."
    ),
    "unused_workers": info("workers has no effect with a scheduler, which uses the workers that it has."),
    "manifest_rebuilt": caution("{file} was damaged ({cause}), and was rebuilt from the pieces."),
    "misread_formula": invalid(
        "This fit was saved by an earlier version that misread its formula, so its numbers, scores and predictions may "
        "not be those of the model as written. Fit it again."
    ),
    "saved_note": caution("{text}"),
    "failed": invalid("{reason}"),
    "changed_score": caution(
        "This version gives the best model another score than the saved one. The tables are as they were saved, but "
        "predictions come from new fits under the old weights. Search again."
    ),
    "groups_with_other_coding": caution(
        "Some coefficients have a meaning of their own in {count:#group}. For {group} and the model {model!r}: "
        "{example}"
    ),
    "unused_flag": info("{flag} has no effect with {other}."),
    "unexpected_error": invalid("{reason}"),
    "pooled_unlike": caution(
        "{finding} The files in this folder do not say so, and its report pools them. Run the job with --update."
    ),
}
