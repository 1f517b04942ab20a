"""The table that lists runs."""

from workbench.table import Table


class RunTable(Table):
    """A DataFrame that a notebook shows with each run's settings on a line of their own."""

    @property
    def _constructor(self) -> type["RunTable"]:
        return RunTable

    def _repr_html_(self) -> str | None:
        from workbench.views.run_list import run_list

        if self.empty or self.columns.nlevels > 1 or "settings" not in self.columns:
            return super()._repr_html_()
        return run_list(self)
