"""Leave-one-out by Pareto-smoothed importance sampling, with refits for the rows where that fails."""

from modinf_pymc._diagnostics import diagnostic
from modinf_pymc._selection.criteria._base import Score
from modinf_pymc._selection.criteria._predictive import PredictiveCriterion
from modinf_pymc._selection.model_fits import ModelFits
from modinf_pymc._selection.psis import repair
from modinf_pymc._selection.splits import Split


class Loo(PredictiveCriterion):
    title = "LOO"
    rank = 40
    diagnostics = ("p_loo", "pareto_k", "loo_repaired", "loo_flagged")

    def score(self, fits: ModelFits, splits: list[Split]) -> Score:
        rows, counts, options, notes = fits.row_scores, fits.bound.counts, fits.options, []
        found = repair(fits.get("posterior"), rows, options.sampling, options.max_refits, fits.seed)
        values, repaired, flagged, pareto_k = (part[rows.inverse] for part in (*found, rows.pareto_k))
        cells = {"p_loo": float(counts @ (rows.lpd[rows.inverse] - values)), "pareto_k": float(pareto_k.max())}
        cells |= {"loo_repaired": int(repaired.sum()), "loo_flagged": int(flagged.sum())}
        if flagged.any():
            notes.append(
                diagnostic(
                    "high_pareto_k",
                    pareto_k=pareto_k[flagged].max(),
                    count=flagged.sum(),
                    rows=fits.labels_of(flagged),
                    max_refits=options.max_refits,
                )
            )
        return self.summed(values, counts, cells, notes=notes, pareto_k=pareto_k)


CRITERION = Loo()
