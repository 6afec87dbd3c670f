"""A function is traced or compiled again and again."""

from __future__ import annotations

from collections.abc import Iterator

from whyidle.model import units
from whyidle.model.causes import Cause
from whyidle.rules import gain
from whyidle.rules.base import Claim, Rule, Subject

_FEWEST_COMPILES = 3  # a last, partial batch and a validation pass each earn one


def check(subject: Subject) -> Iterator[Claim]:
    ledger = subject.longest
    lost = {Cause.COMPILE: subject.unclaimed(Cause.COMPILE, ledger)}
    if not lost[Cause.COMPILE]:
        return
    detail = ""
    if subject.recording:
        events = subject.recording.events("compile")
        if not events:
            return
        event = next((event for event in events if event.count >= _FEWEST_COMPILES), events[0])
        repeats, detail, location = event.count >= _FEWEST_COMPILES, event.detail, subject.locate(event.site)
        name = "The model" if event.what == "torch.compile" else event.what
        evidence = f"{name} was compiled {units.counted(event.count, 'time')} after the first step"
        if repeats:
            again = {each.site for each in events if each.count >= _FEWEST_COMPILES}
            once_ns = sum(each.ns for each in events if each.site not in again)
            lost[Cause.COMPILE] = max(lost[Cause.COMPILE] - once_ns, 0)
    else:
        hit = sum(ns > 0 for ns in ledger.steps.ledger_ns.get(Cause.COMPILE, ())) if ledger.steps else 0
        repeats, location = hit >= 2, next((blame.location for blame in ledger.blamed(Cause.COMPILE)), None)
        evidence = (
            f"Compiling shows in {units.counted(hit, 'step')} of the trace" if hit else "The trace holds compiling"
        )
    evidence += f", which costs {subject.cost(lost[Cause.COMPILE], ledger)}."
    if not repeats:
        fix = "Nothing, if it happens once: a longer run makes it negligible."
        yield Claim(
            Cause.COMPILE, "One-off compiling", evidence, fix, lost, None, location, ledger=ledger, level="note"
        )
        return
    if detail == "new function":
        evidence += " Its arguments' types did not change, so it is probably a new function each time."
    elif detail:
        evidence += f" The last change: {detail}."
    yield Claim(
        Cause.COMPILE,
        "The step is compiled again and again",
        evidence,
        _fix(subject, detail),
        lost,
        gain.removing(ledger, subject.with_garbage(lost, ledger), (0.995, 1.0, 1.0)),
        location,
        ledger=ledger,
    )


def _fix(subject: Subject, detail: str) -> str:
    argument = detail.partition(":")[0]
    if detail == "new function":
        return "Create the compiled function, or the data set that holds it, once, outside the loop."
    if "Python" in detail:
        return subject.pick(
            tensorflow=f"Pass {argument} as a tensor: tf.constant({argument}). Each Python value gets a graph of its "
            "own.",
            jax=f"Take {argument} out of static_argnums, so that it is traced as a value.",
            torch=f"Pass {argument} as a tensor.",
        )
    return subject.pick(
        tensorflow="Pad batches to a few fixed shapes, or give tf.function an input_signature with None for what "
        "varies.",
        jax="Pad batches to one shape, or to a few buckets: each new shape is compiled anew.",
        torch="Use torch.compile(..., dynamic=True) or pad to fixed shapes, and pass changing numbers as tensors.",
    )


RULE = Rule(
    "recompilation",
    "Host",
    "A function is traced or compiled again and again.",
    """
    `tf.function`, `jax.jit` and `torch.compile` compile once for each set of shapes, types and constant arguments.
    The time counted is tracing and compiling after the first step, with the optimisation of each new graph. The
    finding names the argument that changed last. Fewer than three compiles of a function are only a note.
    """,
    """
    - Pass numbers that change as tensors, not as Python values.
    - Pad to a few shapes, or declare dimensions dynamic (`input_signature`, `dynamic=True`).
    - Do not create the compiled function inside the loop.
    """,
    check,
)
