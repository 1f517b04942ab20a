"""Reading a widget as its user would."""

import re
from html import unescape

import ipywidgets as widgets


def walk(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from walk(child)


def markup(widget):
    parts = (part.value for part in walk(widget) if isinstance(part, widgets.HTML))
    return "".join(part for part in parts if not part.startswith("<style>"))


def words(html):
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", html)).split())


def text(widget):
    return words(markup(widget))


def charts(widget):
    """Each chart's SVG, by its title."""
    found = re.finditer(r'<svg [^>]*aria-label="([^"]*)".*?</svg></div>', markup(widget))
    return {unescape(match[1]): match[0] for match in found}


def find(widget, kind, description=None):
    return next(
        part
        for part in walk(widget)
        if isinstance(part, kind) and (description is None or part.description == description)
    )


def click(widget, name):
    find(widget, widgets.Button, name).click()


def open_tab(tuner, title):
    tabs = find(tuner, widgets.Tab)
    tabs.selected_index = tabs.titles.index(title)
    return tabs.children[tabs.selected_index]
