"""What one function says and uses, whatever its comments and layout."""

import ast
import contextlib
import dis
import inspect
import tokenize
import types
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any

#: The text of functions, for a process that gets them pickled, without their files or cells.
Sources = dict[tuple[str, int, bytes], str]
_FILLING = ("append", "extend", "add", "update", "setdefault")


def owner_of(model: Any) -> Any:
    """The class or function that a model is, or is an instance of."""
    return model if inspect.isclass(model) or inspect.isfunction(model) else type(model)


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def names_in(code: types.CodeType) -> set[str]:
    """Its strings too, which may be given to `getattr`. A docstring is no name."""
    used = (name for one in _nested(code) for name in (*one.co_names, *one.co_consts))
    return {name for name in used if isinstance(name, str) and name.isidentifier()}


def operands(code: types.CodeType, *operations: str) -> set[str]:
    steps = (step for one in _nested(code) for step in dis.get_instructions(one))
    return {step.argval for step in steps if step.opname in operations}


def globals_read(code: types.CodeType, defined: dict[str, Any]) -> set[str]:
    """Without those that it assigns, which are state, or Python's own such as `__file__`."""
    read = operands(code, "LOAD_GLOBAL", "LOAD_NAME") - operands(code, "STORE_GLOBAL")
    return {name for name in read if name in defined and not name.startswith("__")}


def syntax_of(code: types.CodeType, sources: Sources) -> ast.AST | None:
    """None where a function has no source of its own. What is read is added to `sources`."""
    key = code.co_name, code.co_firstlineno, code.co_code
    with contextlib.suppress(KeyError, SyntaxError, tokenize.TokenError):
        with contextlib.suppress(OSError):
            sources[key] = inspect.getsource(code)
        source = sources[key]
        tree = ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
        nodes = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
        if nodes and nodes[0].name == code.co_name:
            bare: ast.AST = _Bare().visit(nodes[0])
            return bare
    return None


def containers_filled(syntax: ast.AST, local: tuple[str, ...]) -> Iterator[str]:
    for node in ast.walk(syntax):
        stores = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        if stores or (isinstance(node, ast.Attribute) and node.attr in _FILLING):
            target = getattr(node, "value", None)
            if isinstance(target, ast.Attribute):
                yield target.attr
            elif isinstance(target, ast.Name) and target.id not in local:
                yield target.id


def read_part(value: Any, name: str, syntaxes: list[ast.AST | None]) -> Any:
    """Of a dict or an object of settings, the fields that these functions read from it by name.

    It is the whole value if they use it in any other way. `name` is how they call it: "args" for
    a variable, and ".args" for an attribute.
    """
    is_object = isinstance(value, Namespace | types.SimpleNamespace) or is_dataclass(type(value))
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    if not (is_object or isinstance(value, dict)) or None in syntaxes:
        return value
    read = set()
    for parent in (node for syntax in syntaxes if syntax for node in ast.walk(syntax)):
        if any(_reads(child, name) for child in ast.iter_child_nodes(parent)):
            field = _field_taken(parent)
            if field not in fields:
                return value
            read.add(field)
    return {field: fields[field] for field in read} if read or name[0] == "." else value


def _reads(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr == name.removeprefix(".") and isinstance(node.ctx, ast.Load)
    return isinstance(node, ast.Name) and node.id == name


def _field_taken(node: ast.AST) -> object:
    """The "size" of ``args.size`` or ``args["size"]``. Of anything else, the node itself."""
    if isinstance(node, ast.Attribute):
        return node.attr
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        return node.slice.value
    return node


def instructions_of(code: types.CodeType) -> str:
    steps = (step for one in _nested(code) for step in dis.get_instructions(one))
    return repr([_instruction(step) for step in steps if step.opname != "NOP"])


def is_defined_by(source: bytes, code: types.CodeType) -> bool:
    """Whether a file with this text defines the function, at the line where it was found."""
    try:
        module = compile(source, code.co_filename, "exec", dont_inherit=True)
    except SyntaxError:
        return False
    in_place = (one for one in _nested(module) if one.co_firstlineno == code.co_firstlineno)
    return any(instructions_of(one) == instructions_of(code) for one in in_place)


def _instruction(step: dis.Instruction) -> tuple[str, str]:
    if isinstance(step.argval, types.CodeType):
        return step.opname, ""
    if isinstance(step.argval, frozenset):  # whose order differs between processes
        return step.opname, repr(sorted(map(repr, step.argval)))
    return step.opname, repr(step.argval)


class _Bare(ast.NodeTransformer):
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
