"""The DataFrame that results come in."""

from typing import Any

import pandas as pd

from workbench.display import Displayed

#: A spreadsheet runs a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@")


class Table(Displayed, pd.DataFrame):
    """A DataFrame that shows metrics with their units, and whose CSV holds no formulas."""

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    def to_csv(self, *args: Any, **options: Any) -> Any:
        """As pandas', with an apostrophe before any text that a spreadsheet would run."""
        safe = pd.DataFrame(self).rename(index=_as_text, columns=_as_text)
        for i, dtype in enumerate(safe.dtypes):
            if dtype.kind == "O":
                safe.isetitem(i, safe.iloc[:, i].map(_as_text).to_numpy())
        return safe.to_csv(*args, **options)


def _as_text(value: Any) -> Any:
    risky = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if risky else value
