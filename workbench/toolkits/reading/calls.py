"""The arguments of a constructor in pasted Python. Only literals are read, and nothing is run."""

import ast
import re
from typing import Any

_CALL = re.compile(r"(TrainingArguments|Sampler)\(")
#: The arguments that may follow the data without their names.
_POSITIONAL = {
    "SimpleCutSampler": ("max_duration", "max_cuts", "shuffle", "drop_last"),
    "DynamicBatchSampler": ("max_batch_length", "num_buckets", "length_func", "shuffle"),
}


def is_call(text: str) -> bool:
    return bool(_CALL.search(text))


def read_call(text: str) -> tuple[dict[str, Any], list[str]]:
    """Its arguments and its name, and warnings."""
    is_sampler = "TrainingArguments(" not in text
    ending = "Sampler" if is_sampler else "TrainingArguments"
    nodes = list(ast.walk(ast.parse(text)))
    calls = [node for node in nodes if isinstance(node, ast.Call) and _name(node).endswith(ending)]
    if len(calls) != 1:
        what = "samplers" if is_sampler else ending
        raise ValueError(f"it builds {len(calls)} {what}, so paste the training one alone")
    call, warnings = calls[0], []
    keys = {"sampler" if is_sampler else "training_arguments": _name(call)}
    named = dict(zip(_POSITIONAL.get(_name(call), ()), call.args[1:], strict=False))
    if any(isinstance(node, ast.Constant | ast.Starred) for node in call.args[1 + len(named) :]):
        raise ValueError(f"the arguments of {_name(call)} need their names")
    if is_sampler and call.args and isinstance(call.args[0], ast.Call):
        warnings.append(
            f"the preview is of the corpus as it is, not of {ast.unparse(call.args[0])}; "
            "if that changes the items, change the corpus alike"
        )
    constants = _constants(nodes)
    for name, node in (named | _keywords(call)).items():
        if name in ("constraint", "accelerator_config") and isinstance(node, ast.Call):
            if node.args:
                raise ValueError(f"the {name}'s arguments need their names")
            keys |= {key: _value(inner, constants) for key, inner in _keywords(node).items()}
        else:
            keys[name] = _value(node, constants)
    return keys, warnings


def _name(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _keywords(call: ast.Call) -> dict[str, ast.expr]:
    for node in call.keywords:
        if node.arg is None:
            raise ValueError(f"{ast.unparse(node)} hides its keys")
    return {str(node.arg): node.value for node in call.keywords}


def _constants(nodes: list[ast.AST]) -> dict[str, ast.expr]:
    """The names that are assigned once, and what to."""
    stored = [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    return {
        target.id: node.value
        for node in nodes
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name) and stored.count(target.id) == 1
    }


def _value(node: ast.expr, constants: dict[str, ast.expr]) -> Any:
    """What is no literal stays as text, which is refused if its key matters."""
    try:
        return ast.literal_eval(constants.get(ast.unparse(node), node))
    except (ValueError, TypeError):
        return ast.unparse(node)
