"""The table that a race ends in."""

from typing import Any

from workbench.table import Table


class Race(Table):
    """A DataFrame whose notebook form is its plot. What is derived from it is a plain table."""

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        from workbench.views.canvas import new_figure, png
        from workbench.views.plot import race

        figure, axes = new_figure(1, 2, (9, 3.2))
        race(self, label=self.attrs.get("error", "error"), ax=axes)
        runs = len(self.groupby(["strategy", "seed"]))
        return {"image/png": png(figure), "text/plain": f"<race of {runs} runs>"}

    def _repr_html_(self) -> None:
        return None
