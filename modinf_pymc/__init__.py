"""Probabilistic model inference on PyMC: one short spec, every estimate, and a plain word when one is unsafe.

Names load on first use, so importing the package costs almost nothing, and PyMC is imported only by a fit.

Examples
--------
>>> coin = mi.Model("bernoulli", priors={"p": "Beta(2, 3)"})
>>> round(float(mi.fit_ml(coin, [1, 1, 0, 1]).params["p"]), 6)
0.75
"""

import lazy_loader

from modinf_pymc._version import __version__ as __version__

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
