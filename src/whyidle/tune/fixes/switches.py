"""Lines that are simply taken out or reset: debugging switches, collections, cache flushes and thread counts."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from dataclasses import replace

from whyidle.tune import edits, effects
from whyidle.tune.case import Case
from whyidle.tune.change import Change, Fix, VariableEdit
from whyidle.tune.project import Place

_SWITCH_CALLS = ("set_detect_anomaly", "detect_anomaly", "enable_check_numerics")
_JAX_CHECKS = ("jax_debug_nans", "jax_debug_infs")
_THREAD_CALLS = {"torch": "set_num_threads", "tensorflow": "config.threading.set_intra_op_parallelism_threads"}
_NO_CHECKS = "A NaN is no longer reported where it arises."
_YOUNG_OBJECTS = 50_000  # between collections; Python's 700 is meant for small programs


def _without(kind: str, call: Place, caveat: str = "") -> Change | None:
    statement = call.statement
    if isinstance(statement.node, (ast.Expr, ast.Assign)):
        edit = edits.remove(statement)
    elif isinstance(statement.node, ast.With) and len(statement.node.items) == 1:
        edit = edits.unwrap(statement)
    else:
        return None
    return Change(kind, f"Remove {call.code}", call, [edit], caveat=caveat)


def _turned_off(case: Case, call: Place, position: int = 0) -> Change | None:
    """Through its flag or constant, if it has one."""
    value = call.argument("mode", position)
    origin = case.origin(value, True) if value and not isinstance(value.node, ast.Constant) else None
    if origin is None:
        return _without("debug-switch", call)
    summary = f"Turn {call.code} off"
    return Change("debug-switch", summary, call, [origin.edit(False)], origin.setting.format(False), shown=origin.place)


def _keywords_off(case: Case, name: str) -> list[Change]:
    calls = case.project.find(lambda node: any(each.arg == name for each in getattr(node, "keywords", ())))
    changes = []
    for call in calls:
        value = call.argument(name)
        if value and isinstance(value.node, ast.Constant):
            dropped = Change("debug-switch", f"Remove {name}=True", call, [edits.drop_keyword(call, name)], shown=value)
            changes += [dropped] * bool(value.node.value)
        else:
            changes.append(case.setting("debug-switch", call, name, True, False))
    return changes


def _variables_off(case: Case, *names: str) -> list[Change | None]:
    """Set in the code, through `jax.config` or `os.environ`, or else outside it."""
    spellings = [*names, *map(str.upper, names)]
    named = case.project.find(lambda node: isinstance(node, ast.Constant) and node.value in spellings)
    changes = [_without("debug-switch", each.statement) for each in named]
    for name in (name for name in map(str.upper, names) if os.environ.get(name, "0").lower() not in ("0", "false", "")):
        changes.append(Change(f"debug-switch {name}", f"{name}=0", None, [VariableEdit(name, "0")], f"Unset {name}."))
    return changes


def for_debugging(case: Case) -> Iterator[Fix]:
    switch = case.facts.debug
    call = case.call(switch.site, *_SWITCH_CALLS) if switch else None
    checks = [_turned_off(case, call)] if call else []
    checks += _keywords_off(case, "detect_anomaly") + _variables_off(case, *_JAX_CHECKS) if switch else []
    yield [[[replace(each, caveat=_NO_CHECKS) for each in checks if each]]]
    yield [[[each for each in _variables_off(case, "CUDA_LAUNCH_BLOCKING", "HIP_LAUNCH_BLOCKING") if each]]]


def for_forced_eager(case: Case) -> Iterator[Fix]:
    eager = case.facts.eager
    if not eager.switch:
        return
    call = case.call(eager.switch_site, "run_functions_eagerly", "experimental_run_functions_eagerly")
    changes = (
        [_turned_off(case, call)]
        if call
        else [*_keywords_off(case, "run_eagerly"), *_variables_off(case, "jax_disable_jit")]
    )
    compiled = case.project.find(
        lambda node: any(
            "function" in ast.unparse(each) or "jit" in ast.unparse(each)
            for each in getattr(node, "decorator_list", ())
        )
    )
    if effect := effects.first_effect(
        case.project, compiled + case.project.functions("train_step"), set(), traced=True
    ):
        case.refusals.append(
            f"Removing {eager.switch} would swallow a Python side effect: {effect}. Move that out of the step."
        )
    else:
        yield [[[replace(each, traces=True) for each in changes if each]]]


def for_garbage(case: Case) -> Iterator[Fix]:
    events = case.recording.events("garbage")
    calls = [call for event in events if event.what != "automatic" and (call := case.call(event.site, "collect"))]
    caveat = "Objects in reference cycles now wait for Python's own collections."
    if calls:
        yield [[[change for call in calls if (change := _without("collection", call, caveat))]]]
    elif case.main:
        gc, imports = edits.imported(case.main, "gc")
        code = f"{gc}.set_threshold({_YOUNG_OBJECTS:_})"
        made = [edits.after_imports(case.main, code), *imports]
        yield [
            [[Change("collection", f"Collect less often: {code}", None, made, caveat="Garbage is kept for longer.")]]
        ]


def for_cache_flushes(case: Case) -> Iterator[Fix]:
    yield [[[change for call in case.project.calls("empty_cache") if (change := _without("cache-flush", call))]]]


def for_threads(case: Case) -> Iterator[Fix]:
    setter, threads = _THREAD_CALLS.get(case.framework or ""), case.facts.job.threads
    if not setter or not case.main or not case.framework:
        return
    ladder = []
    for count in dict.fromkeys((case.cores, max(case.cores // 2, 1))):
        if calls := case.project.calls(setter.rpartition(".")[2]):
            ladder.append([case.setting("threads", call, "num_threads", threads, count, 0) for call in calls])
        else:
            module, imports = edits.imported(case.main, case.framework)
            code = f"{module}.{setter}({count})"
            ladder.append([Change("threads", code, None, [edits.after_imports(case.main, code), *imports])])
    yield [ladder]
