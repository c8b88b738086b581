"""Integrate latent variables out of a PyMC model: exactly, by quadrature, or by Laplace's approximation.

The joint log density is h(u, z) = Σᵢ ℓᵢ(u, aᵢ'z) + Σⱼ pⱼ(u, zⱼ), for the model's other coordinates u and the latent
variables z. A row's terms ℓᵢ and the latent terms pⱼ both come from the model's graph. The `shifts` Az are all that
the rows see of z, and the `loadings` A(u) are sparse. The result is log ∫ exp h(u, z) dz, with its gradient in u.

Every array has the points u along its first axis.
"""
