"""Integrate out latent variables that enter a PyMC model in any way, as TMB does (Kristensen and others, 2016).

The joint log density is a sum of terms, h(u, z) = Σ tᵢ(u, z), and all that is known of it is its graph. Which entries
of z each term reads is found by varying them. That gives the sparse pattern of the Hessian, and the independent blocks.
"""
