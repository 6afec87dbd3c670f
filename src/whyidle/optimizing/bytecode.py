"""Lists what a function uses from outside itself: globals, closures and `self`, with their attributes."""

from __future__ import annotations

import contextlib
import dis
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

_MISSING = object()


class Use(NamedTuple):
    """`np.random.rand` gives three uses; in the last, `owner` is `np.random` and `name` is "rand"."""

    owner: Any
    name: str
    value: Any
    is_write: bool
    code: CodeType


def uses(function: FunctionType, instance: object = None) -> Iterator[Use]:
    code = function.__code__
    bound = {code.co_varnames[0]: instance} if instance is not None and code.co_argcount else {}
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # not assigned yet
            bound[name] = cell.cell_contents
    return _uses(code, function.__globals__, bound)


def _uses(code: CodeType, module: dict[str, Any], bound: dict[str, Any]) -> Iterator[Use]:
    top: Any = _MISSING
    for instruction in dis.get_instructions(code):
        operation, argument = instruction.opname, instruction.argval
        if operation == "EXTENDED_ARG":
            continue
        name = argument[-1] if "LOAD_FAST" in operation and isinstance(argument, tuple) else argument
        owner, top = top, _MISSING
        if operation in ("LOAD_ATTR", "LOAD_METHOD") and owner is not _MISSING:
            top = _attribute(owner, name)
            yield Use(owner, name, None if top is _MISSING else top, False, code)
        elif operation == "STORE_ATTR" and owner is not _MISSING:
            yield Use(owner, name, None, True, code)
        elif operation == "STORE_GLOBAL" or (operation == "STORE_DEREF" and name in code.co_freevars and name in bound):
            yield Use(None, name, None, True, code)
        elif operation in ("LOAD_GLOBAL", "LOAD_DEREF") or "LOAD_FAST" in operation:
            top = (module if operation == "LOAD_GLOBAL" else bound).get(name, _MISSING)
            if top is not _MISSING:
                yield Use(None, name, top, False, code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _uses(inner, module, {name: bound[name] for name in inner.co_freevars if name in bound})


def _attribute(owner: Any, name: str) -> Any:
    """Runs none of the user's code: a property gives its getter."""
    if isinstance(owner, ModuleType):
        return getattr(owner, name, _MISSING)
    found = inspect.getattr_static(owner, name, _MISSING)
    if isinstance(found, MemberDescriptorType):
        return getattr(owner, name, _MISSING)
    if isinstance(found, staticmethod):
        return found.__func__
    if isinstance(found, classmethod):
        return MethodType(found.__func__, owner if isinstance(owner, type) else type(owner))
    found = found.fget if isinstance(found, property) else found
    if isinstance(found, FunctionType) and name not in getattr(owner, "__dict__", ()):
        return MethodType(found, owner)
    return found
