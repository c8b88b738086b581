"""Search the subsets of a formula's terms, and average over them."""
