"""AIC with the correction for few rows: 2k(k + 1) / (n - k - 1) more."""

from modinf_pymc._diagnostics import plural
from modinf_pymc._selection.criteria._information import InformationCriterion


class AICc(InformationCriterion):
    title = "AICc"
    rank = 20

    def undefined(self, n_params: int, n_obs: int) -> str | None:
        if n_params == 0 or n_obs > n_params + 1:
            return None
        return f"it needs more than {n_params + 1} observations for {plural(n_params, 'parameter')}."


CRITERION = AICc()
