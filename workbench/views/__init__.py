"""Plots, widgets and reports. They attach themselves to the classes that they show.

This module is imported with `workbench`, so it only names the views, and imports none.
"""

from workbench import display

_VIEWS = {
    ("Corpus", "html"): "summaries:corpus_html",
    ("Plan", "html"): "summaries:plan_html",
    ("CostModel", "html"): "summaries:cost_html",
    ("CostModel", "plot"): "plot:cost",
    ("Imported", "html"): "summaries:setting_html",
    ("Audit", "html"): "audit:audit_html",
    ("Audit", "plot"): "audit:plot_audit",
    ("Table", "html"): "summaries:table_html",
    ("RunTable", "html"): "summaries:runs_html",
    ("Race", "mimebundle"): "plot.results:race_mimebundle",
    ("Evaluation", "html"): "evaluation:evaluation_html",
    ("Examples", "html"): "evaluation:examples_html",
    ("Comparison", "html"): "evaluation:comparison_html",
    ("Suspects", "widget"): "review:Review",
    ("Run", "widget"): "live:RunView",
}


def attach() -> None:
    display.VIEWS.update({key: f"{__name__}.{view}" for key, view in _VIEWS.items()})
