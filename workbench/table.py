"""The DataFrame that results come in."""

from typing import Any

import pandas as pd

#: A spreadsheet runs a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@")
_MOST_RICH_ROWS = 200


class Table(pd.DataFrame):
    """A DataFrame that shows metrics with their units, and whose CSV holds no formulas."""

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    def _repr_html_(self) -> str | None:
        from workbench.views.html import block, table

        if self.columns.nlevels > 1 or max(self.shape) > _MOST_RICH_ROWS:
            return super()._repr_html_()  # type: ignore[misc,no-any-return]
        named = any(self.index.names) or self.index.dtype.kind != "i"
        return block(table(self, index=named))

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
