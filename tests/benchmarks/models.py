"""Labelled and zero-inflated regressions against statsmodels, and a mixture of vectors against scikit-learn."""

import numpy as np
import pandas as pd
from harness import faster, timed

import modinf_pymc as mi
from modinf_pymc._backend.spec.clusters import SEEDS

N, NAMES = 10_000, ["x0", "x1", "x2", "x3", "x4"]
TERMS = " + ".join(NAMES)
SIZES = (1_000, N, 50_000)


def _rows(n):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n, len(NAMES))), columns=NAMES)
    eta = frame.to_numpy() @ np.linspace(-0.5, 0.5, len(NAMES))
    odds = frame.to_numpy() @ rng.normal(0, 0.5, (len(NAMES), 4))
    return frame.assign(
        grade=np.searchsorted([-1.5, -0.5, 0.5, 1.5], eta + rng.logistic(size=n)),
        choice=np.argmax(odds + rng.gumbel(size=odds.shape), axis=1),
        count=rng.poisson(np.exp(1 + eta)) * (rng.logistic(size=n) < 1 + frame.x0 / 2),
    )


def _against(name, model, frame, theirs, goal):
    mi.fit_ml(model, frame[:500])
    (ours, fit), (peer, other) = timed(lambda: mi.fit_ml(model, frame), 5), timed(lambda: theirs(frame), 5)
    agree = fit.status == "ok" and -1e-6 < fit.loglik - other.llf < 1e-2
    return faster(f"`fit_ml`, {len(frame):,} rows, {name}", ours, peer, goal, agree)


def regressions():
    """Multinomial and zero-inflated fits have a goal at the largest size. The smaller ones are only reported."""
    import statsmodels.api as sm
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    def ordered(frame):
        return OrderedModel.from_formula(f"grade ~ {TERMS}", frame, distr="logit").fit(method="bfgs", disp=0)

    def multinomial(frame):
        return sm.MNLogit.from_formula(f"choice ~ {TERMS}", frame).fit(disp=0)

    def inflated(frame):
        x = sm.add_constant(frame[NAMES])
        return sm.ZeroInflatedPoisson(frame["count"], x, exog_infl=x).fit(maxiter=200, disp=0)

    grades = mi.Model("ordinal", f"grade ~ {TERMS}")
    found = [_against("ordinal, 5 labels, against `OrderedModel`", grades, _rows(N), ordered, 1)]
    choices = mi.Model("categorical", f"choice ~ {TERMS}")
    counts = mi.Model("poisson", [f"count ~ {TERMS}", f"psi ~ {TERMS}"], zeros="inflated")
    for name, model, theirs in [
        ("multinomial, 4 labels, against `MNLogit`", choices, multinomial),
        ("zero-inflated Poisson, against `ZeroInflatedPoisson`", counts, inflated),
    ]:
        found += [_against(name, model, _rows(n), theirs, 1 if n == max(SIZES) else 0) for n in SIZES]
    return found


def clusters():
    from sklearn.mixture import GaussianMixture

    rng = np.random.default_rng(0)
    centres, factors = rng.normal(0, 2, (3, 4)), np.eye(4) + rng.normal(0, 0.3, (3, 4, 4))
    own = rng.choice(3, N, p=[0.5, 0.3, 0.2])
    y = centres[own] + np.einsum("nij,nj->ni", factors[own], rng.normal(size=(N, 4)))
    frame, model = (
        pd.DataFrame(y, columns=list("abcd")),
        mi.Model("multivariate_normal", "columns(a, b, c, d)", components=3),
    )
    mi.fit_ml(model, frame[:500])
    ours, fit = timed(lambda: mi.fit_ml(model, frame), 3)
    peer, other = timed(lambda: GaussianMixture(3, n_init=SEEDS, random_state=0).fit(y), 3)
    agree = bool(fit.status == "ok" and fit.loglik > N * other.score(y) - 1e-6)
    work = f"`fit_ml`, 3 components of 10,000 rows by 4, against `GaussianMixture`, {SEEDS} starts"
    return [faster(work, ours, peer, 0.5, agree)]
