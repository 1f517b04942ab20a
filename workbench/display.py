"""How an object is shown in a notebook, without importing the views that draw it.

`views` fills `VIEWS` when `workbench` is imported. A view is imported when it is first needed.
"""

import pkgutil
from typing import Any

#: By a class's name and a form such as "html", the function that makes it, as "module:function".
VIEWS: dict[tuple[str, str], str] = {}


def show(value: object, form: str, /, **options: Any) -> Any:
    """That form of the value, by the view of its class or of the nearest base that has one."""
    for cls in type(value).__mro__:
        view = VIEWS.get((cls.__name__, form))
        if view and cls.__module__.startswith("workbench."):
            return pkgutil.resolve_name(view)(value, **options)
    raise LookupError(f"no view gives the form {form!r} of {type(value).__name__}")


class Displayed:
    """The base of a class that has an "html" view."""

    def _repr_html_(self) -> Any:
        return show(self, "html")
