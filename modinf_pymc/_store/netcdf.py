"""A posterior as netCDF, which ArviZ opens as it is. Our own record travels in one attribute."""

import io
import json
from typing import Any

import numpy as np

from modinf_pymc._data.layout import variable_name
from modinf_pymc._results.posterior import Posterior, fresh_idata
from modinf_pymc._store.values import decode, encode

MAGIC = b"\x89HDF\r\n\x1a\n"
ATTRIBUTE = "modinf"


def to_netcdf(posterior: Posterior, document: dict[str, Any]) -> bytes:
    """Write ArviZ's groups, and `document` without the draws that they hold."""
    tree = fresh_idata(posterior)
    variables = {variable_name(name): list(item.names) for name, item in posterior._bound.variables.items()}
    rest = {key: value for key, value in document.items() if key not in ("draws", "sample_stats")}
    tree.attrs[ATTRIBUTE] = json.dumps(encode(rest | {"variables": variables}), allow_nan=False)
    return bytes(tree.to_netcdf(None, engine="h5netcdf"))


def from_netcdf(content: bytes) -> dict[str, Any]:
    """Give back the whole document."""
    import xarray as xr

    with xr.open_datatree(io.BytesIO(content), engine="h5netcdf") as tree:
        document, group = decode(json.loads(tree.attrs[ATTRIBUTE])), tree["posterior"]
        position = {name: i for i, name in enumerate(document["names"])}
        draws = np.full((group.sizes["chain"], group.sizes["draw"], len(position)), np.nan)
        for variable, names in document["variables"].items():
            draws[..., [position[name] for name in names]] = group[variable].values.reshape(*draws.shape[:2], -1)
        stats = {name: values.values for name, values in tree["sample_stats"].data_vars.items()}
    return document | {"draws": draws, "sample_stats": stats}
