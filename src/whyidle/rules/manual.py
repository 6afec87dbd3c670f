"""The rules' own text, for `whyidle explain` and for the docs."""

from __future__ import annotations

import inspect
import re
import textwrap
from typing import NamedTuple

from whyidle.rules.base import Rule
from whyidle.rules.catalogue import FAMILIES, RULES

_DOC_WIDTH = 116


class Page(NamedTuple):
    rule: str
    family: str
    summary: str
    explanation: list[str]
    fixes: list[str]
    needs: list[str]


def _need(rule: Rule, need: str) -> str:
    return f"{need} or sampled counters" if rule.on_counters and need != "sampled counters" else need


def pages() -> list[Page]:
    def parts(text: str, separator: str) -> list[str]:
        return [" ".join(part.split()) for part in re.split(separator, inspect.cleandoc(text)) if part.strip()]

    return [
        Page(
            rule.id,
            rule.family,
            rule.summary,
            parts(rule.explanation, "\n\n"),
            parts(rule.fixes, r"(?m)^- "),
            [_need(rule, need) for need in rule.needs],
        )
        for rule in sorted(RULES, key=lambda rule: (FAMILIES.index(rule.family), rule.id))
    ]


def markdown() -> str:
    blocks = [
        "# Rules",
        "<!-- Generated from src/whyidle/rules by: python -m whyidle.rules.manual > docs/rules.md -->",
        "`whyidle explain RULE` prints the same text. [How it works](how-it-works.md) covers thresholds and gains.",
    ]
    for family in FAMILIES:
        blocks.append(f"## {family}")
        for page in (page for page in pages() if page.family == family):
            needs = f" It needs {' and '.join(page.needs)}." if page.needs else ""
            blocks += [
                f"### {page.rule}",
                *(textwrap.fill(text, _DOC_WIDTH) for text in (page.summary + needs, *page.explanation)),
            ]
            blocks.append(
                "\n".join(textwrap.fill(f"- {fix}", _DOC_WIDTH, subsequent_indent="  ") for fix in page.fixes)
            )
    return "\n\n".join(blocks)


if __name__ == "__main__":
    print(markdown())
