"""One function of the user's: its source without comments, and the names that it uses."""

import ast
import contextlib
import dis
import inspect
import tokenize
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

#: By `FunctionSource.key`, for a process that gets functions pickled, without their cells.
Syntaxes = dict[tuple[str, int, bytes], ast.AST | None]
_FILLING = ("append", "extend", "add", "update", "setdefault")


class FunctionSource:
    """`syntax` is None for a lambda, and where there is no source, as under ``python -c``."""

    def __init__(self, code: CodeType, known: Syntaxes) -> None:
        self.code, self.key = code, (code.co_name, code.co_firstlineno, code.co_code)
        self.syntax = _syntax_of(code) or known.get(self.key)
        used = (name for one in nested(code) for name in (*one.co_names, *one.co_consts))
        #: Of globals and attributes, and its strings too, which may be given to `getattr`.
        self.names = {name for name in used if isinstance(name, str) and name.isidentifier()}

    @property
    def text(self) -> str:
        return instructions_of(self.code) if self.syntax is None else ast.unparse(self.syntax)

    def globals_read(self) -> set[str]:
        """Without those that it assigns, which are state, or Python's own such as `__file__`."""
        read = operands(self.code, "LOAD_GLOBAL", "LOAD_NAME") - operands(self.code, "STORE_GLOBAL")
        return {name for name in read if not name.startswith("__")}

    def containers_filled(self) -> Iterator[str]:
        """The globals and attributes that it adds to, as in ``cache[key] = x``."""
        for node in ast.walk(self.syntax) if self.syntax else ():
            match node:
                case ast.Subscript(value=container, ctx=ast.Store()):
                    pass
                case ast.Attribute(value=container) if node.attr in _FILLING:
                    pass
                case _:
                    continue
            if isinstance(container, ast.Attribute):
                yield container.attr
            elif isinstance(container, ast.Name) and container.id not in self.code.co_varnames:
                yield container.id

    def fields_read(self, name: str) -> Iterator[object]:
        """For each use of a variable "args" or an attribute ".args", the field that it takes.

        That is the "size" of ``args.size`` or ``args["size"]``. Any other use gives `Ellipsis`.
        """
        if self.syntax is None:
            yield ...
            return
        for node in ast.walk(self.syntax):
            if any(_reads(child, name) for child in ast.iter_child_nodes(node)):
                match node:
                    case ast.Attribute(attr=field) | ast.Subscript(slice=ast.Constant(value=field)):
                        yield field
                    case _:
                        yield ...


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of all that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def closure_of(function: FunctionType) -> dict[str, Any]:
    """What it closes over, without the class that `super()` needs."""
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            variables[name] = cell.cell_contents
    variables.pop("__class__", None)
    return variables


def operands(code: CodeType, *operations: str) -> set[str]:
    steps = (step for one in nested(code) for step in dis.get_instructions(one))
    return {step.argval for step in steps if step.opname in operations}


def instructions_of(code: CodeType) -> str:
    """What stands for a function's source where it has none."""
    steps: list[tuple[str, str]] = []
    for step in (step for one in nested(code) for step in dis.get_instructions(one)):
        operand = step.argval
        if isinstance(operand, frozenset):  # whose order differs between processes
            operand = sorted(map(repr, operand))
        if (step.opname, operand) == ("STORE_NAME", "__firstlineno__"):
            steps.pop()  # from Python 3.13, the body of a class holds its line
        elif step.opname != "NOP":
            steps.append((step.opname, "" if isinstance(operand, CodeType) else repr(operand)))
    return repr(steps)


def _syntax_of(code: CodeType) -> ast.AST | None:
    try:
        source = inspect.getsource(code)
        tree = ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
    except (OSError, SyntaxError, tokenize.TokenError):
        return None
    first = next((node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)), None)
    if first is None or first.name != code.co_name:
        return None
    return _WithoutNotes().visit_FunctionDef(first)


def _reads(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr == name.removeprefix(".") and isinstance(node.ctx, ast.Load)
    return isinstance(node, ast.Name) and node.id == name


class _WithoutNotes(ast.NodeTransformer):
    """Removes docstrings and annotations."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        if node.value is None:
            return None
        return ast.copy_location(ast.Assign([node.target], self.visit(node.value)), node)
