"""A corpus's lengths at the percentiles by which budgets and length limits are chosen."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from workbench.errors import WorkbenchError, require_between

if TYPE_CHECKING:
    import pandas as pd

USUAL_PERCENTILES = (0, 10, 50, 90, 99, 99.9, 100)


def percentiles_of(corpus: Any, at: ArrayLike) -> "pd.DataFrame":
    from workbench.table import Table

    if not len(corpus):
        raise WorkbenchError(f"{corpus.name} has no items, so it has no percentiles")
    wanted = [require_between("a percentile", x, 0, 100) for x in np.ravel(at).tolist()]
    lengths = amounts = corpus.input_lengths
    inputs = np.percentile(lengths, wanted, method="inverted_cdf")
    columns: dict[str, Any] = {"percentile": wanted, "input_length": inputs}
    if corpus.unit == "frames":
        amounts = corpus._seconds()
        columns["seconds"] = np.percentile(amounts, wanted, method="inverted_cdf")
    total = amounts.sum() or 1
    columns["share_above"] = [amounts[lengths > length].sum() / total for length in inputs]
    if (targets := corpus.target_lengths) is not None:
        columns["target_length"] = np.percentile(targets, wanted, method="inverted_cdf")
    return Table(columns).set_index("percentile")
