"""Type II maximum likelihood: the numbers in a prior, at the maximum of the evidence."""
