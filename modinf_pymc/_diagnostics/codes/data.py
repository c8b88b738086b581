"""Findings about a table and the formulas that read it."""

from modinf_pymc._diagnostics.codes._code import caution, info

CODES = {
    "dropped_rows": caution("Dropped {count} of {total} rows for missing values: {places}."),
    "dates_as_category": caution(
        "The column {column} holds dates, and is taken as a category with {count:,} levels. For a trend write "
        "days({column}), for a season weekday({column}) or month({column}), and to keep this C({column})."
    ),
    "assumed_labels": caution("The data lacks some labels; they are taken to be 0 to {last}."),
    "squared_term": caution(
        "In a formula, {term} times itself is just {term}. For its square, write I({argument} ** 2)."
    ),
    "ignored_reference": caution(
        "In {term}, {contrast} takes no reference level, so the one given is ignored. Set the order of the levels with "
        "levels=[...], or use Treatment."
    ),
    "quoted_option": caution("In {term}, {option} is text, which counts as {value}. Drop its quotes."),
    "repeated_knot": info("In {term}, a knot that is repeated counts once."),
    "intercept_in_brackets": caution(
        "Inside brackets, 0 and - 1 do not drop the intercept. Write them outside, or put sums in I(...)."
    ),
    "absent_term": caution(
        "The formula takes away {terms}, which is not in it, so that does nothing. For a difference of columns, write "
        "I(a - b)."
    ),
    "angle": info("{name!r} is an angle, reported within π of {centre}. An interval may pass ±π."),
    "lost_digits": caution(
        "With counts as large as {largest:.3g}, the log-likelihood has lost digits: each row's may be off by about "
        "{error:.1g}, and so may every score and probability that is built on it. The normal family suits such counts, "
        "and loses none."
    ),
}
