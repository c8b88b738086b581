"""Tables for a paper: tests of terms, marginal means, and models side by side."""
