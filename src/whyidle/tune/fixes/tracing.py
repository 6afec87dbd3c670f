"""Puts an eager training step under `tf.function` or `jax.jit`, making a function of it if need be."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterator

from whyidle.ledger.source import callee
from whyidle.tune import edits, effects
from whyidle.tune.case import Case
from whyidle.tune.change import Change, Fix
from whyidle.tune.project import Place, only

_DECORATORS = {"tensorflow": "function", "jax": "jit"}
_UPDATES = ("apply_gradients", "apply", "assign_sub", "assign_add", "assign", "apply_updates")
_DEEPEST = 4


def propose(case: Case) -> Iterator[Fix]:
    gradient = case.statement(case.facts.eager.site)
    if gradient and not case.facts.eager.switch and not case.facts.keras and case.framework in _DECORATORS:
        changes = (_traced(case, code) for code in reversed(_extents(case, gradient)))
        yield [[[change]] for change in changes if change]


def _extents(case: Case, statement: Place) -> list[list[Place]]:
    """What could be compiled, from the gradient's own function out to the whole step."""
    extents: list[list[Place]] = []
    for _ in range(_DEEPEST):
        if statement.loops:
            block = _step_in_loop(statement)
            return extents + [block] * (not extents or len(block) > 1)
        function = statement.function
        if function is None:
            break
        extents.append([function])
        call = only(case.project.calls(getattr(function.node, "name", "")))
        if call is None:
            break
        statement = call.statement
    return extents


def _names(nodes: list[ast.stmt], context: type) -> list[str]:
    found = [each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)]
    return list(dict.fromkeys(each.id for each in sorted(found, key=_position) if isinstance(each.ctx, context)))


def _position(node: ast.Name) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _step_in_loop(gradient: Place) -> list[Place]:
    """From the tape to the last statement that updates weights."""
    block = gradient.block
    first = last = block.index(gradient.node)
    inputs = set(_names([block[first]], ast.Load))
    for index, statement in enumerate(block):
        calls = {callee(node) for node in ast.walk(statement)}
        if index < first and "GradientTape" in calls:
            first = index
        elif index > last and (calls & set(_UPDATES) or inputs & set(_names([statement], ast.Store))):
            last = index
    return [gradient.at(each) for each in block[first : last + 1]]


def _traced(case: Case, code: list[Place]) -> Change | None:
    framework, first = case.framework or "", code[0]
    whole = isinstance(first.node, ast.FunctionDef)
    anchor = first if whole else first.loops[-1]
    module, imports = edits.imported(anchor, framework)
    decorator = f"{module}.{_DECORATORS[framework]}"
    taken, returned = ([], []) if whole else _flow(code)
    name = getattr(first.node, "name", None) or edits.fresh_name(first, "train_step")
    if whole and framework == "jax" and isinstance(next(first.script.ancestors(first.node)), ast.ClassDef):
        return None  # `self` is no array
    if effect := effects.first_effect(case.project, code, set(taken), traced=True):
        what = f"{name}()" if whole else "the step"
        case.refusals.append(
            f"@{decorator} on {what} would swallow a Python side effect: {effect}. Move that out of it."
        )
        return None
    if whole:
        return Change(
            "compile-step",
            f"@{decorator} on {name}()",
            first,
            [edits.decorate(first, decorator), *imports],
            traces=True,
        )
    lines = first.text.split("\n")[first.line - 1 : getattr(code[-1].node, "end_lineno", None)]
    body = textwrap.dedent("\n".join(lines)) + f"\nreturn {', '.join(returned)}" * bool(returned)
    signature = f"{name}({', '.join(taken)})"
    definition = f"@{decorator}\ndef {signature}:\n{textwrap.indent(body, '    ')}"
    made = [
        edits.before(anchor, definition, blank_lines=1 if anchor.function else 2),
        edits.replace_statement(first, f"{', '.join(returned)} = " * bool(returned) + signature),
        *(edits.remove(each, with_comments=True) for each in code[1:]),
    ]
    return Change(
        "compile-step", f"Move the step into {name}(), under @{decorator}", first, made + imports, traces=True
    )


def _flow(code: list[Place]) -> tuple[list[str], list[str]]:
    """The variables that the statements take from the loop, and those that they leave for the rest of the code."""
    statements = [each.statement.node for each in code]
    in_loop = set(_names([code[0].loops[-1].node], ast.Store))
    taken: list[str] = []
    bound: list[str] = []
    for statement in statements:
        stored = _names([statement], ast.Store)
        simple = isinstance(statement, (ast.Assign, ast.AugAssign, ast.AnnAssign))
        targets = _names(getattr(statement, "targets", None) or [getattr(statement, "target", statement)], ast.Store)
        local = set(stored) - set(targets) if simple else set(stored)  # a comprehension's, or a block's own
        loaded = _names([statement], ast.Load) + targets * isinstance(statement, ast.AugAssign)
        taken += [name for name in loaded if name in in_loop and name not in {*bound, *taken, *local}]
        bound += [name for name in (targets if simple else stored) if name not in bound]
    inside = {node for statement in statements for node in ast.walk(statement)}
    scope = code[0].script.scope(statements[0])
    outside = (node for node in ast.walk(scope) if isinstance(node, ast.Name) and node not in inside)
    read_later = {
        node.id for node in outside if isinstance(node.ctx, ast.Load) and not _is_shadowed(code[0].at(node), scope)
    }
    return taken, [name for name in bound if name in read_later or name in taken]


def _is_shadowed(name: Place, scope: ast.AST) -> bool:
    function = name.function
    if function is None or function.node is scope:
        return False
    wanted = getattr(name.node, "id", "")
    own = {each.arg for each in ast.walk(function.node) if isinstance(each, ast.arg)}
    return wanted in own or wanted in _names([function.node], ast.Store)
